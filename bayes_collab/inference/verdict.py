"""What the gate concluded."""

from dataclasses import dataclass, field
from html import escape

import pandas as pd

COLUMNS = ["kind", "rhat", "ess_bulk", "ess_tail", "passed"]


def _empty_table() -> pd.DataFrame:
    return pd.DataFrame(columns=COLUMNS, index=pd.Index([], name="quantity"))


@dataclass(frozen=True, eq=False, kw_only=True)
class Verdict:
    """`reasons` says why the gate failed and what to try, or that there was nothing to check.

    `table` has a row per monitored quantity, whose `kind` is "global" or "cell". `notes` names any
    approximation behind the draws. `draws` is per chain, after any extensions.
    """

    passed: bool
    reasons: tuple[str, ...] = ()
    table: pd.DataFrame = field(default_factory=_empty_table)
    notes: tuple[str, ...] = ()
    chains: int = 0
    draws: int = 0

    def __repr__(self) -> str:
        return "\n  ".join([self._headline(), *self.reasons, *self.notes])

    def _repr_html_(self) -> str:
        lines = "".join(f"<li>{escape(line)}</li>" for line in self.reasons + self.notes)
        colour = "#1b7837" if self.passed else "#b2182b"
        worst = self.table.sort_values("rhat", ascending=False, na_position="first").head(5)
        table = worst.to_html(float_format="{:.3f}".format) if len(worst) else ""
        return f'<p><b style="color:{colour}">{self._headline()}</b></p><ul>{lines}</ul>{table}'

    def _headline(self) -> str:
        headline = f"Convergence gate: {'passed' if self.passed else 'FAILED'}"
        if not self.table["rhat"].notna().any():
            return headline
        ess = self.table[["ess_bulk", "ess_tail"]].min(axis=None)
        return (
            f"{headline} ({self.chains} chains x {self.draws} draws, "
            f"worst R-hat {self.table['rhat'].max():.3f}, least ESS {ess:.0f})"
        )
