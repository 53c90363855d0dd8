"""Finding ids among a history's users, in whichever way they are spelt."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayes_collab.data.arrays import first_positions, is_distinct
from bayes_collab.data.ids import located
from bayes_collab.data.people import IdRules, match_people, person_keys, require_no_near_match


def find(ids: pd.Index, known: pd.Index, rules: IdRules, *, strict: bool = False) -> np.ndarray:
    """Each id's position among `known`, or -1. With `strict`, a near match is an error."""
    found = located(known, ids)
    if not len(known) or not (is_new := found < 0).any():
        return found
    if strict:
        found[is_new] = match_people(ids[is_new], known, rules)
    elif ids.dtype.kind not in "iu" and known.dtype.kind not in "iu":
        found[is_new] = first_positions(_keys(ids[is_new], rules), _keys(known, rules))
    return found


def distinct_people(
    ids: pd.Index, rules: IdRules, *, strict: bool = False
) -> tuple[np.ndarray, pd.Index]:
    """Each of these distinct ids' position among their people, and each person's first id."""
    position = np.arange(len(ids))
    if ids.dtype.kind in "iu" or len(ids) < 2:
        return position, ids
    if strict:
        require_no_near_match(ids, rules)
    if is_distinct(keys := _keys(ids, rules)):
        return position, ids
    first = first_positions(keys, keys)
    first = np.where(first < 0, position, first)
    return (np.cumsum(first == position) - 1)[first], ids[first == position]


def _keys(ids: pd.Index, rules: IdRules) -> pa.Array:
    """An integer has no other spelling, and so no key: 7 and "7" stay two people."""
    keys = person_keys(ids, rules)
    if ids.inferred_type == "string":
        return keys
    return pc.if_else(pa.array([isinstance(user, str) for user in ids], pa.bool_()), keys, None)
