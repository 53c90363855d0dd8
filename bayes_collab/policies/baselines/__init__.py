"""Policies to compare against."""
