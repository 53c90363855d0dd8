"""The model of calls in order: regressions on a running summary of each person's calls."""
