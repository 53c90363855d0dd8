"""What the benchmarks share: their folders, their options and their tables."""

import argparse
import json
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bayes_collab as bc
from bayes_collab.cli.fit_options import use_compilation_cache
from bayes_collab.inference.verdict import Verdict

ROOT = Path(__file__).resolve().parents[1]
IMAGES = ROOT / "docs" / "img"
REAL = ("openplay", "covidaffect")

Result = dict[str, Any]


class Cases:
    """Results by name, each computed once and kept as a file."""

    def __init__(self, folder: Path, *, may_run: bool = True) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.may_run = folder, may_run

    def get(self, name: str, compute: Callable[[], Result]) -> list[Result]:
        """The result, or nothing if it is missing and may not be computed."""
        path = self.folder / f"{name}.json"
        if self.may_run and not path.exists():
            started = time.process_time()
            result = compute() | {"cpu": time.process_time() - started}
            path.with_suffix(".part").write_text(json.dumps(result))
            path.with_suffix(".part").replace(path)
        return [json.loads(path.read_text())] if path.exists() else []


@dataclass(frozen=True, kw_only=True)
class NoGate(bc.Gate):
    """Passes every fit unseen. One chain cannot be checked, and would start afresh each round."""

    def check(self, *_: object, **__: object) -> Verdict:
        return Verdict(passed=True)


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
