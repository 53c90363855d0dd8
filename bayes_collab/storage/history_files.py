"""A call history as a JSON record and files."""

import json
from collections.abc import Iterable
from dataclasses import asdict

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bayes_collab.data.counts import Counts
from bayes_collab.data.ids import TEXT, as_ids
from bayes_collab.data.ordered import OrderedCalls
from bayes_collab.data.parquet import opened, spilled
from bayes_collab.data.people import IdRules
from bayes_collab.data.slots import Slots
from bayes_collab.history import CallHistory
from bayes_collab.history.do_not_call import DoNotCall
from bayes_collab.history.old_ledger import OldFile, OldLedger
from bayes_collab.history.ordering import Ordering
from bayes_collab.history.segments import Contents, Segment, Source
from bayes_collab.history.view import Outage
from bayes_collab.progress import stage
from bayes_collab.storage.folder import Files, Record, as_npz, from_npz

TABLES = ("trials", "successes", "engagement_trials", "engaged")
_PLAIN = ("date_order", "last_days", "exports_added")
_LEDGER = {"call_ids": "old-call-ids.u64", "timed_calls": "old-timed-calls.u64"}
_GROUP_ROWS = 2**20
_ORDERED = {"starts": "i8", "arm": "i2", "minute": "i4", "outcome": "i1"}
_COLUMNS = "recent-columns.parquet"


def packed(history: CallHistory) -> tuple[Record, Files]:
    slots, ledger = history.slots, history.old_ledger
    record = {
        "arms": [arm if isinstance(arm, str) else int(arm) for arm in history.counts.arms],
        "exports": [
            {"source": asdict(segment.source), "contents": asdict(segment.contents)}
            for segment in history.segments
        ],
        "rules": asdict(history.rules),
        "slots": slots and asdict(slots) | {"edges": slots.edges.tolist()},
        "do_not_call_salt": history.do_not_call.salt.hex(),
        "old_ledger": ledger
        and {"salt": ledger.salt.hex(), "files": ledger.files, "last_day": ledger.last_day},
        "outages": [vars(each) | {"calls": None} for each in history.outages],
        **{name: getattr(history, name) for name in _PLAIN},
    }
    files = {f"calls-{each.source.number}.parquet": each.parquet for each in history.segments}
    files |= _packed_counts("counts", history.counts)
    if history.balance is not history.counts:
        files |= _packed_counts("balance", history.balance)
    files["do-not-call.npz"] = as_npz({"hashes": history.do_not_call.hashes})
    files |= {f"outage-{n}.i8": pa.py_buffer(x.calls) for n, x in enumerate(history.outages)}
    if ordering := history.ordering:
        record["ordered_segments"] = ordering.segments
        files |= packed_order(ordering.calls)
    if ledger:
        files |= {file: pa.py_buffer(getattr(ledger, name)) for name, file in _LEDGER.items()}
    return record, files


def unpacked(record: Record, files: Files) -> CallHistory:
    history = CallHistory(record["arms"], rules=IdRules(**record["rules"]))
    arms = history.counts.arms
    history.counts = history.balance = _unpacked_counts("counts", files, arms)
    if "balance.npz" in files:
        history.balance = _unpacked_counts("balance", files, arms)
    history.segments = tuple(
        Segment(
            source := Source(**export["source"]),
            Contents(**export["contents"]),
            files[f"calls-{source.number}.parquet"],
        )
        for export in record["exports"]
    )
    if slots := record["slots"]:
        history.slots = Slots(**slots | {"edges": np.array(slots["edges"])})
    history.do_not_call = DoNotCall(
        bytes.fromhex(record["do_not_call_salt"]), from_npz(files["do-not-call.npz"])["hashes"]
    )
    if ledger := record["old_ledger"]:
        history.old_ledger = OldLedger(
            salt=bytes.fromhex(ledger["salt"]),
            files=[OldFile(*file) for file in ledger["files"]],
            last_day=ledger["last_day"],
            **{name: np.frombuffer(files[file], "<u8") for name, file in _LEDGER.items()},
        )
    if "ordered_segments" in record:  # or else the order is found again from the calls
        history.ordering = Ordering(unpacked_order(files), record["ordered_segments"])
    history.outages = tuple(
        Outage(**each | {"calls": np.frombuffer(files[f"outage-{n}.i8"], np.int64)})
        for n, each in enumerate(record.get("outages", []))
    )
    for name in _PLAIN:
        setattr(history, name, record[name])
    return history


def packed_order(calls: OrderedCalls, prefix: str = "") -> Files:
    """As bare arrays, which are written and mapped without a copy."""
    files = {
        f"{prefix}recent-{name}.{kind}": pa.py_buffer(np.asarray(getattr(calls, name), f"<{kind}"))
        for name, kind in _ORDERED.items()
    }
    if calls.columns is not None:
        files[prefix + _COLUMNS] = pa.py_buffer(calls.columns.to_parquet())
    return files


def unpacked_order(files: Files, prefix: str = "") -> OrderedCalls:
    parts = ((files[f"{prefix}recent-{name}.{kind}"], kind) for name, kind in _ORDERED.items())
    starts, arm, minute, outcome = (np.frombuffer(content, f"<{kind}") for content, kind in parts)
    columns = (
        from_parquet(files[name]).to_pandas() if (name := prefix + _COLUMNS) in files else None
    )
    return OrderedCalls(starts, arm, minute, outcome, columns)


def checked_counts(users: pd.Index, arms: pd.Index, arrays: dict[str, np.ndarray]) -> Counts:
    """From arrays named as in `TABLES`. Raises ValueError if they cannot be counts."""
    tables = [arrays[name] for name in (TABLES if "engaged" in arrays else TABLES[:2])]
    if any(table.shape != (len(users), len(arms)) for table in tables):
        raise ValueError("its counts do not match its users and arms")
    if any((ones > calls).any() for calls, ones in zip(tables[::2], tables[1::2], strict=True)):
        raise ValueError("it counts more successes than calls")
    whole = (t if t.dtype.kind == "f" else t.astype(np.int32, order="C") for t in tables)
    return Counts(users, arms, *whole)


def as_parquet(table: pa.Table) -> pa.Buffer:
    groups = [table.slice(start, _GROUP_ROWS) for start in range(0, len(table), _GROUP_ROWS)]
    return _written(table.schema, groups, len(table))


def users_in(content: pa.Buffer) -> pd.Index:
    """Of a table with a text column `user`, each of them once."""
    with opened(content) as file:
        groups = range(file.num_row_groups)
        parts = [file.read_row_group(group, ["user"])["user"].unique() for group in groups]
        users = pa.chunked_array(parts, file.schema_arrow.field("user").type).unique()
    return pd.Index(users.to_pandas().astype(TEXT))


def without_users(content: pa.Buffer, erased: pa.Array) -> pa.Buffer:
    """Such a table, rewritten a group of rows at a time."""
    with opened(content) as file:
        kept = (
            _recoded(rows.filter(pc.invert(pc.is_in(rows["user"], erased))))
            for rows in map(file.read_row_group, range(file.num_row_groups))
        )
        rewritten = _written(file.schema_arrow, kept, file.metadata.num_rows)
    return spilled(rewritten)


def _recoded(rows: pa.Table) -> pa.Table:
    """Parquet keeps a category's every level, even one that no row has any longer."""
    columns = (
        x.cast(x.type.value_type).dictionary_encode() if pa.types.is_dictionary(x.type) else x
        for x in rows.columns
    )
    return pa.table(list(columns), rows.column_names).cast(rows.schema)


def _written(schema: pa.Schema, groups: Iterable[pa.Table], rows: int) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with (
        stage("saving", rows, "row") as bar,
        pq.ParquetWriter(
            sink,
            schema,
            compression="zstd",
            use_dictionary=[name for name in schema.names if name != "user"],
            write_statistics=False,
            write_page_checksum=True,
        ) as writer,
    ):
        # Arrow 18 cannot read a file that has no group of rows.
        for group in groups if rows else [schema.empty_table()]:
            writer.write_table(group)
            bar.update(len(group))
    return sink.getvalue()


def from_parquet(content: pa.Buffer, columns: list[str] | None = None) -> pa.Table:
    with opened(content) as file:
        return file.read(columns)


def _packed_counts(name: str, counts: Counts) -> Files:
    users = counts.users
    if users.dtype == object and users.inferred_type != "string":  # JSON keeps 7 apart from "7"
        column = {"user_json": pa.array([json.dumps(u, default=int) for u in users], pa.string())}
    else:
        column = {"user": pa.array(users)}
    tables = (
        table if table.dtype.kind == "f" else table.astype(np.min_scalar_type(table.max(initial=0)))
        for table in counts.tables
    )
    return {
        f"{name}-users.parquet": as_parquet(pa.table(column)),
        f"{name}.npz": as_npz(dict(zip(TABLES, tables, strict=False))),
    }


def _unpacked_counts(name: str, files: Files, arms: pd.Index) -> Counts:
    table = from_parquet(files[f"{name}-users.parquet"])
    if "user_json" in table.column_names:
        users = as_ids(map(json.loads, table["user_json"].to_pylist()), "user")
    else:
        ids = table["user"].to_pandas()
        users = as_ids(ids if ids.dtype.kind in "iu" else ids.astype(TEXT), "user")
    return checked_counts(users, arms, from_npz(files[f"{name}.npz"]))
