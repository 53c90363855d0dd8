"""The bayes-collab command."""
