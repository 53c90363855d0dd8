"""Call logs as a DataFrame."""

import os
from typing import Any

import pandas as pd


def read_log(paths: Any, **options: Any) -> pd.DataFrame:
    """Read clean CSV logs with user, arm or slot, and reward columns."""
    files = [paths] if isinstance(paths, str | os.PathLike) else paths
    names = {"slot": "arm", "timestamp": "time"}
    log = pd.concat(
        [pd.read_csv(file, dtype=str, na_filter=False).rename(columns=names) for file in files],
        ignore_index=True,
    )
    types = {"reward": "int64", "time": "datetime64[us]", "propensity": "float64"}
    log = log[[name for name in ("user", "arm", *types) if name in log]]
    return log.astype({name: kind for name, kind in types.items() if name in log})
