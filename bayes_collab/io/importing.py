"""Adding an export to a call history, and saying what became of its rows."""

import hashlib
from collections.abc import Iterable, Sequence

import pandas as pd
import pyarrow as pa

from bayes_collab.data.calls import CALLS
from bayes_collab.errors import naming
from bayes_collab.history import Added, CallHistory
from bayes_collab.history.old_ledger import WRITTEN, OldFile
from bayes_collab.io.exports import Export
from bayes_collab.io.summary import ALREADY_COUNTED
from bayes_collab.io.table import failing_plainly, open_bytes

_BLOCK_BYTES = 1 << 22


def add_export(
    history: CallHistory,
    export: Export,
    *,
    no_overlap: bool = False,
    renamed: tuple[pd.Index, Iterable[pa.Table]] | None = None,
) -> Added:
    """Add the export's calls, complete its summary, and drop its table.

    A history with an `old_ledger` needs an export that was read `as_written`. `renamed` has
    users and calls to take in place of its own.
    """
    known_rows = _rows_in_old_file(export, history.old_ledger.files) if history.old_ledger else 0
    with naming(export.path):
        if history.date_order is None and export.date_order in ("dmy", "mdy"):
            history.settle_dates(export.date_order)
        added = history.add_export(
            export.path.name,
            *renamed or (export.users, export.calls(CALLS.names)),
            db=export.db,
            written=export.calls(["row", *WRITTEN]),
            known_rows=known_rows,
            no_overlap=no_overlap,
        )
    export.drop()
    summary = export.summary
    summary.counted = added.new
    summary.left_out["outside every slot"] += added.outside
    summary.left_out[ALREADY_COUNTED] += added.repeated
    summary.left_out["to people on the do-not-call list"] += added.barred
    summary.left_out = +summary.left_out
    unplaced = [each.contents.undated > each.contents.undated_with_ids for each in history.segments]
    if added.new and unplaced[-1] and any(unplaced[:-1]):
        summary.warn(
            "some calls have no date or id, so only a run of equal rows could show an overlap with "
            "an earlier export"
        )
    if added.changed:
        summary.notes.append(f"Changed the outcome of {added.changed:,} earlier call(s).")
    return added


def _rows_in_old_file(export: Export, files: Sequence[OldFile]) -> int:
    """The rows of the longest of these files that the export begins with."""
    digest, size, rows = hashlib.sha256(), 0, 0
    with failing_plainly(export.path), open_bytes(export.path) as content:
        for file in sorted(files, key=lambda file: file.size):
            while size < file.size and (block := content.read(min(file.size - size, _BLOCK_BYTES))):
                digest.update(block)
                size += len(block)
            if digest.hexdigest() == file.sha256:
                rows = file.rows
    return rows
