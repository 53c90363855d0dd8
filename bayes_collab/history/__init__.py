"""The history of calls, from which counts, slots and windows are derived."""

from bayes_collab.history.call_history import Added, CallHistory

__all__ = ["Added", "CallHistory"]
