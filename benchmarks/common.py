"""What the benchmarks share: their folders, their options and their tables."""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bayes_collab.cli.fit_options import use_compilation_cache

ROOT = Path(__file__).resolve().parents[1]
IMAGES = ROOT / "docs" / "img"
REAL = ("openplay", "covidaffect")


def parser_for(
    doc: str, name: str, seeds: int, parts: Sequence[str] = ()
) -> argparse.ArgumentParser:
    use_compilation_cache()
    parser = argparse.ArgumentParser(description=doc.splitlines()[0])
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(seeds)))
    parser.add_argument("--runs", type=Path, default=ROOT / "benchmarks" / "runs" / name)
    if parts:
        parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    return parser


def per_seed(runs: pd.DataFrame, metric: str, group: str = "all") -> pd.DataFrame:
    """Seeds x (problem, policy)."""
    chosen = runs[(runs["metric"] == metric) & (runs["group"] == group)]
    return chosen.pivot_table("value", "seed", ["problem", "policy"], sort=False)


def ratio(ours: pd.Series, theirs: pd.Series) -> tuple[float, float]:
    """Of two means over shared seeds, and its standard error by the delta method."""
    value = ours.mean() / theirs.mean()
    return value, (ours - value * theirs).sem() / theirs.mean()


def mean_and_error(values: pd.Series, digits: int = 0) -> str:
    return f"{values.mean():,.{digits}f} ± {np.nan_to_num(values.sem()):,.{digits}f}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print(flush=True)
