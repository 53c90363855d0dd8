"""Fitting the shared sites on all the users, at a cost that hardly grows with their number."""
