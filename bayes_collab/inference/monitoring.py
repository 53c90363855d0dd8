"""Which quantities of a fit the gate looks at."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from bayes_collab.data.observations import Observations
from bayes_collab.errors import InputError
from bayes_collab.inference import arviz_bridge
from bayes_collab.inference.gate import Gate
from bayes_collab.inference.settings import FitSettings
from bayes_collab.inference.verdict import Verdict
from bayes_collab.models.draws import Draws
from bayes_collab.models.sites import Arrays
from bayes_collab.models.target import Cells
from bayes_collab.samplers.importance import LOG_RATIO
from bayes_collab.samplers.peers import ALONE, Peers

MONITORED_CELLS = 200
_CELL, _SORTED = "theta[row ", "[sorted "
_MOST_LABELS = 16
_SORTING_GAIN = 3  # in ESS, beyond what a second look could give by chance

ArmMeans = Callable[[Draws], np.ndarray]


@dataclass(frozen=True)
class Monitor:
    """Names the gate's quantities in a fit's draws, and has them judged."""

    gate: Gate
    arms: Sequence[object]
    cell_names: Sequence[str]
    has_rank: bool = True
    watches_vectors: bool = False  # every value of them, in a model that declares no archetypes
    arm_means: ArmMeans | None = None  # where the draws' own are only a sample's

    @classmethod
    def of(
        cls, settings: FitSettings, arms: pd.Index, cells: Cells, arm_means: ArmMeans | None = None
    ) -> Self:
        """`arms` has all of the model's columns."""
        # By row and not by id, so that a verdict can be shared without naming anyone.
        names = [f"{_CELL}{row}, {arms[column]}]" for row, column in zip(*cells, strict=True)]
        model = settings.model
        return cls(
            settings.gate,
            arms.tolist(),
            names,
            hasattr(model, "rank"),
            not model.archetype_sites,
            arm_means,
        )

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
        sites = draws.generated.shared
        means = self.arm_means(draws) if self.arm_means else draws.generated.arm_mean
        _require_sites("monitor", self.gate.monitor, "shared site", list(sites))
        _require_sites("ignore", self.gate.ignore, "site", [*sites, *draws.local])
        quantities = {"log_likelihood": draws.generated.log_likelihood}
        for name in draws.shared:
            if sites[name].ndim == 2:
                quantities[name] = sites[name]
            elif self.watches_vectors and name not in self.gate.monitor:
                quantities |= _vector_values(name, sites[name], self.gate)
        for name in self.gate.monitor:
            quantities |= _values(name, sites[name])
        return quantities | {f"arm_mean[{arm}]": means[..., j] for j, arm in enumerate(self.arms)}

    def _cells(self, draws: Draws) -> Arrays:
        return {name: draws.generated.cells[..., j] for j, name in enumerate(self.cell_names)}


def population_means(
    settings: FitSettings,
    everyone: Observations,
    peers: Peers = ALONE,
    *,
    is_sample: bool = False,
    is_anchored: bool = False,
) -> ArmMeans | None:
    """The arms' means as the posterior reports them, if that is not as the draws have them."""
    has_covariates = everyone.covariates is not None
    if not ((is_anchored and has_covariates) or (is_sample and settings.model.reads_order)):
        return None
    last: list = [None, None]

    def means(draws: Draws) -> np.ndarray:
        if last[0] is not draws.generated:  # they are judged more than once
            first = {name: x[0, 0] for name, x in draws.shared.items()}  # for the anchor, set later
            marked = draws._replace(anchor=first) if is_anchored else draws
            found = settings.model.rates(everyone, marked).population_means()
            last[:] = draws.generated, peers.agreed(found.reshape(*draws.shape, -1))
        return last[1]

    return means


def _values(name: str, site: np.ndarray, opening: str = "[") -> Arrays:
    return {
        f"{name}{opening}{str(list(index))[1:]}" if index else name: site[:, :, *index]
        for index in np.ndindex(site.shape[2:])
    }


def _vector_values(name: str, site: np.ndarray, gate: Gate) -> Arrays:
    """Those that are not fixed, as a Cholesky factor's zeros are.

    A user's own mixture does not say which axes hold labels. So values that fail, but agree far
    better once sorted along a short axis, are judged sorted.
    """

    def moving(values: Arrays) -> Arrays:
        return {key: x for key, x in values.items() if not (x == x.flat[0]).all()} or values

    def least_ess(values: Arrays) -> float:
        return arviz_bridge.ess(np.stack(list(values.values()), axis=-1), "bulk").min()

    values = moving(_values(name, site))
    axes = [axis for axis in range(2, site.ndim) if 1 < site.shape[axis] <= _MOST_LABELS]
    if not axes or not values or not (plain := least_ess(values)) < gate.ess:
        return values
    best = max((moving(_values(name, np.sort(site, x), _SORTED)) for x in axes), key=least_ess)
    return best if least_ess(best) > _SORTING_GAIN * plain else values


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
