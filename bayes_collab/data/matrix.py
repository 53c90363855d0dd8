"""A users x arms matrix of success probabilities, from a file."""

import os

import pandas as pd


def read_matrix(path: str | os.PathLike[str]) -> pd.DataFrame:
    """Users down the first column, arms across the header."""
    table = pd.read_csv(path, dtype=str, na_filter=False)
    return table.set_index(table.columns[0]).astype(float).rename_axis(index="user", columns="arm")
