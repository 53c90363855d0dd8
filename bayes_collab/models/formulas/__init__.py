"""Formulas: from text to terms, from columns to predictors, and priors by term."""
