"""Sending files to a history, and counts in a form that tests can compare."""

import numpy as np

from bayes_collab.data.calls import connect
from bayes_collab.io.exports import read_export
from bayes_collab.io.importing import add_export
from bayes_collab.io.options import ReadOptions


def send(history, path, no_overlap=False, **options):
    with connect() as db:
        export = read_export(db, path, ReadOptions(**options), no_overlap=no_overlap)
        return add_export(history, export, no_overlap=no_overlap)


def cells(counts):
    """Calls and answers by user, without any plus sign, and arm."""
    return {
        (str(counts.users[u]).lstrip("+"), counts.arms[a]): (
            counts.trials[u, a],
            counts.successes[u, a],
        )
        for u, a in np.argwhere(counts.trials | counts.successes)
    }


def tally(log):
    """`cells`, straight from a log."""
    groups = log.groupby([log["user"].astype(str).str.lstrip("+"), "arm"])["reward"]
    return {cell: (len(rewards), rewards.sum()) for cell, rewards in groups}
