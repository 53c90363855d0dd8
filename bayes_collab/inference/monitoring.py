"""Which quantities of a fit the gate looks at."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from bayes_collab.errors import InputError
from bayes_collab.inference.gate import Gate
from bayes_collab.inference.settings import FitSettings
from bayes_collab.inference.verdict import Verdict
from bayes_collab.models.draws import Draws
from bayes_collab.models.sites import Arrays
from bayes_collab.models.target import Cells
from bayes_collab.samplers.importance import LOG_RATIO

MONITORED_CELLS = 200
_CELL = "theta[row "


@dataclass(frozen=True)
class Monitor:
    """Names the gate's quantities in a fit's draws, and has them judged."""

    gate: Gate
    arms: Sequence[object]
    cell_names: Sequence[str]
    has_rank: bool = True
    watches_vectors: bool = False  # every value of them, where no labels can switch

    @classmethod
    def of(cls, settings: FitSettings, arms: pd.Index, cells: Cells) -> Self:
        """`arms` has all of the model's columns."""
        # By row and not by id, so that a verdict can be shared without naming anyone.
        names = [f"{_CELL}{row}, {arms[column]}]" for row, column in zip(*cells, strict=True)]
        model = settings.model
        return cls(settings.gate, arms.tolist(), names, hasattr(model, "rank"), model.reads_order)

    def quantities(self, draws: Draws) -> Arrays:
        """Chains x draws of everything that is monitored, as `Fit.monitored` holds it."""
        return self._globals(draws) | self._cells(draws)

    def judge(self, draws: Draws, *, with_cells: bool = True) -> Verdict:
        return self.gate.check(
            self._globals(draws),
            cells=self._cells(draws) if with_cells else None,
            diverging=draws.statistics.get("diverging"),
            log_ratios=draws.statistics.get(LOG_RATIO),
            has_rank=self.has_rank,
        )

    def _globals(self, draws: Draws) -> Arrays:
        sites, means = draws.generated.shared, draws.generated.arm_mean
        _require_sites("monitor", self.gate.monitor, "shared site", list(sites))
        _require_sites("ignore", self.gate.ignore, "site", [*sites, *draws.local])
        quantities = {"log_likelihood": draws.generated.log_likelihood}
        scalars = [name for name in draws.shared if sites[name].ndim == 2 or self.watches_vectors]
        for name in (*scalars, *self.gate.monitor):
            for index in np.ndindex(sites[name].shape[2:]):
                quantities[f"{name}{list(index) or ''}"] = sites[name][:, :, *index]
        return quantities | {f"arm_mean[{arm}]": means[..., j] for j, arm in enumerate(self.arms)}

    def _cells(self, draws: Draws) -> Arrays:
        return {name: draws.generated.cells[..., j] for j, name in enumerate(self.cell_names)}


def monitored_cells(shape: tuple[int, ...], rng: np.random.Generator) -> Cells:
    """Rows and columns. Small tables repeat theirs, which keeps the compiled shape the same."""
    size = shape[0] * shape[1]
    chosen = np.sort(rng.choice(size, min(size, MONITORED_CELLS), replace=False))
    return np.divmod(np.resize(chosen, MONITORED_CELLS), shape[1])


def cells_named(quantities: Iterable[str], arms: pd.Index) -> Cells:
    """The cells that an earlier fit monitored, from the names of its quantities."""
    column_of = {f"{arm}]": column for column, arm in enumerate(arms)}
    cells = [x.removeprefix(_CELL).split(", ", 1) for x in quantities if x.startswith(_CELL)]
    rows, columns = zip(*((int(row), column_of[arm]) for row, arm in cells), strict=True)
    return np.resize(rows, MONITORED_CELLS), np.resize(columns, MONITORED_CELLS)


def _require_sites(key: str, names: Sequence[str], kind: str, known: list[str]) -> None:
    for name in names:
        if name not in known:
            raise InputError(
                f"the gate's {key} holds {name!r}, but the model has no such {kind}. "
                f"It has {', '.join(sorted(known)) or 'none'}"
            )
