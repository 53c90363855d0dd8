"""Counts and their ids as plain arrays. Millions of text ids never become Python objects."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa

from bayes_collab.data.counts import Counts
from bayes_collab.data.ids import as_ids
from bayes_collab.storage.archive import Arrays, under, within

_TABLES = ("trials", "successes", "engagement_trials", "engaged")


def packed(counts: Counts) -> Arrays:
    arrays = under("users", _packed_ids(counts.users))
    for name in _TABLES:
        if (table := getattr(counts, name)) is not None:
            arrays[name] = table.astype(np.min_scalar_type(table.max(initial=0)))
    return arrays


def unpacked(arrays: Arrays, arms: pd.Index) -> Counts:
    users = _unpacked_ids(within("users", arrays))
    names = _TABLES if "engaged" in arrays else _TABLES[:2]
    tables = [arrays[name] for name in names]
    if any(table.shape != (len(users), len(arms)) or table.dtype.kind != "u" for table in tables):
        raise ValueError("its counts do not match its users and arms")
    if any((ones > calls).any() for calls, ones in zip(tables[::2], tables[1::2], strict=True)):
        raise ValueError("it counts more successes than calls")
    return Counts(users, arms, *(table.astype(np.int32, order="C") for table in tables))


def _packed_ids(ids: pd.Index) -> Arrays:
    if len(ids) and ids.dtype.kind in "iu":
        return {"integers": ids.to_numpy()}
    if not len(ids) or not isinstance(ids.dtype, pd.StringDtype):
        return {"json": np.frombuffer(json.dumps(ids.tolist(), default=int).encode(), np.uint8)}
    text = pa.chunked_array(pa.array(ids.array)).cast(pa.large_string()).combine_chunks()
    _, offsets, content = text.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(text) + 1, 8 * text.offset)
    utf8 = np.frombuffer(content, np.uint8)[bounds[0] : bounds[-1]]
    return {"utf8": utf8, "offsets": bounds - bounds[0]}


def _unpacked_ids(arrays: Arrays) -> pd.Index:
    if "integers" in arrays:
        return as_ids(arrays["integers"], "user")
    if "json" in arrays:
        return as_ids(json.loads(arrays["json"].tobytes()), "user")
    offsets = arrays["offsets"].astype(np.int64, copy=False)
    buffers = map(pa.py_buffer, (offsets, arrays["utf8"]))
    text = pa.LargeStringArray.from_buffers(len(offsets) - 1, *buffers)
    text.validate(full=True)
    return pd.Index(text.to_pandas(), dtype="str", name="user")
