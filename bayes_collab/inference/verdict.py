"""What the gate concluded."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from jaxtyping import Float

from bayes_collab.inference.findings import as_html

STATISTICS = ["rhat", "ess_bulk", "ess_tail"]
COLUMNS = ["kind", *STATISTICS, "passed"]
CELL_SHARE = 0.95
APART_RHAT = 1.1  # above it, chains differ by more than chance

Diagnosis = Literal[
    "too few draws",
    "separate modes",
    "parameters only",
    "divergences",
    "poor approximation",
    "defect",
]


def _empty_table() -> pd.DataFrame:
    return pd.DataFrame(columns=COLUMNS, index=pd.Index([], name="quantity"))


def judged(table: pd.DataFrame) -> pd.DataFrame:
    """The rows that decide a verdict: all but the few cells that may fall a little short."""
    is_cell = table["kind"] == "cell"
    if is_cell.any() and table["passed"][is_cell].mean() >= CELL_SHARE:
        return table[~is_cell | table["passed"] | (table["rhat"] > APART_RHAT)]
    return table


@dataclass(frozen=True, eq=False, kw_only=True)
class Verdict:
    """The outcome of a convergence check.

    Attributes:
        passed: Whether the draws may be used.
        reasons: Why the gate failed and what to try, or that there was nothing to check.
        diagnosis: The likely cause of a failure, in a word or two. None after a pass.
        table: A row per monitored quantity, whose `kind` is "global" or "cell".
        notes: Any approximation behind the draws, and anything that the gate was told to ignore.
        chains: How many chains were judged.
        draws: How many draws each had, after any extensions.
        pareto_k: How heavy the tail of the importance ratios is, under `Laplace` and `SVI`.
    """

    passed: bool
    reasons: tuple[str, ...] = ()
    diagnosis: Diagnosis | None = None
    table: pd.DataFrame = field(default_factory=_empty_table)
    notes: tuple[str, ...] = ()
    chains: int = 0
    draws: int = 0
    pareto_k: float | None = None

    def __repr__(self) -> str:
        return "\n  ".join([self.headline(), *self.reasons, *self.notes])

    def _repr_html_(self) -> str:
        return as_html(self.headline(), self.passed, self.reasons + self.notes, self.worst(5))

    def worst(self, count: int) -> pd.DataFrame:
        """The quantities that failed come first, and then those with the highest R-hat."""
        order = {"by": ["passed", "rhat"], "ascending": [True, False]}
        return self.table.sort_values(**order).head(count)

    def headline(self) -> str:
        """One line with the figures that decided the verdict, and how many cells fell short."""
        headline = f"Convergence gate: {'passed' if self.passed else 'FAILED'}"
        if not self.table["rhat"].notna().any():
            return headline
        rows = judged(self.table)
        figures = (
            f"{self.chains} chains x {self.draws} draws, worst R-hat {rows['rhat'].max():.3f}, "
            f"least ESS {np.floor(rows[['ess_bulk', 'ess_tail']].min(axis=None)):.0f}"
        )
        if self.pareto_k is not None:
            figures = f"approximate, Pareto k {self.pareto_k:.2f}, {figures}"
        cells = self.table["passed"][self.table["kind"] == "cell"]
        if short := len(cells) - cells.sum():
            excused = ", apart from" if len(rows) + short == len(self.table) else ", with"
            figures += (
                f"{excused} {short} of {len(cells)} cells that fell short, "
                f"where {1 - CELL_SHARE:.0%} may"
            )
        return f"{headline} ({figures})"

    def to_plain(self) -> tuple[dict[str, Any], Float[np.ndarray, "quantities 3"]]:
        """A record that JSON can hold, and the table's statistics apart, since they may be NaN."""
        record = {
            "passed": bool(self.passed),
            "reasons": list(self.reasons),
            "diagnosis": self.diagnosis,
            "notes": list(self.notes),
            "chains": int(self.chains),
            "draws": int(self.draws),
            "pareto_k": self.pareto_k,
            "table": {
                "quantity": self.table.index.tolist(),
                "kind": self.table["kind"].tolist(),
                "passed": self.table["passed"].tolist(),
            },
        }
        return record, self.table[STATISTICS].to_numpy(float)

    @classmethod
    def from_plain(
        cls, record: Mapping[str, Any], statistics: Float[np.ndarray, "quantities 3"]
    ) -> Self:
        """The inverse of `to_plain`."""
        table = _empty_table()
        if len(statistics):
            columns = record["table"] | dict(zip(STATISTICS, statistics.T, strict=True))
            table = pd.DataFrame(columns).set_index("quantity")[COLUMNS]
        return cls(
            passed=record["passed"],
            reasons=tuple(record["reasons"]),
            diagnosis=record.get("diagnosis"),
            table=table,
            notes=tuple(record["notes"]),
            chains=record["chains"],
            draws=record["draws"],
            pareto_k=record.get("pareto_k"),
        )
