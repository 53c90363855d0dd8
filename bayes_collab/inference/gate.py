"""The convergence check that runs before every choice, on quantities that labels cannot change."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import ArrayLike

from bayes_collab.errors import (
    ConvergenceError,
    ConvergenceWarning,
    InputError,
    require_number,
    require_one_of,
    require_whole,
)
from bayes_collab.inference import arviz_bridge
from bayes_collab.inference.diagnosis import are_in_separate_modes
from bayes_collab.inference.verdict import APART_RHAT, Diagnosis, Verdict, judged

_DIVERGENT_SHARE = 0.01
# Where the ratios' variance is finite. At the usual 0.7, fits whose sds were 45% short passed.
_PARETO_K = 0.5
_FEWEST_RATIOS, _LARGEST_K = 25, 99.0
FEWEST_DRAWS = 4  # ArviZ's own minimum
_RATES = ("log_likelihood", "arm_mean", "theta")  # what plans rest on, so never to be ignored

_TOO_FEW = (
    "Too few draws is the likely cause. Try more warm-up and draws, more extensions, or the "
    "posterior's extend()."
)
_MODES = (
    "Each chain mixes well alone, so they sit in separate modes, and more draws are unlikely to "
    "help."
)
_POOR = (
    "The approximation is too far from the posterior: Pareto k is {:.2f}, and may be at most "
    "{:g}. Use an exact sampler, such as the default."
)
_RANK = "a lower rank or, if the users fall into more groups than the rank, a higher one."
_PRIORS = "tighter priors, or constraints that leave the model one way to explain the data."
_CURES = {True: f"Try {_RANK}", False: f"Try {_PRIORS}", None: f"If the model has one, try {_RANK}"}

Stacked = Float[np.ndarray, "chains draws quantities"]


@dataclass(frozen=True, kw_only=True)
class Gate:
    """The limits that chains must meet, and what happens if they do not.

    The limits must hold for every global quantity and for 95% of the monitored cells, with no
    cell's R-hat above 1.1, two or more chains, finite draws and under 1% divergent transitions.
    An approximation's Pareto k must be at most 0.5.

    Args:
        rhat: The highest rank-normalised R-hat that passes.
        ess: The least bulk and tail effective sample size that passes.
        extensions: How many times the draws may be doubled after a failure.
        on_fail: What a policy does if it still fails. "fallback" warns and plans by the shrunk
            Beta rule, "warn" plans from the draws anyway, and "raise" raises ConvergenceError.
        ignore: Sites that need not converge, such as one whose sign is arbitrary. The log
            likelihood, the arms' means and theta cannot be ignored.
        monitor: Shared sites to check as well, value by value. They may be deterministic.

    Example:
        >>> Gate(ignore="w", monitor=["size_of_w"]).ignore
        ('w',)
    """

    rhat: float = 1.05
    ess: float = 100
    extensions: int = 4
    on_fail: str = "fallback"
    ignore: Sequence[str] = ()
    monitor: Sequence[str] = ()

    def __post_init__(self) -> None:
        require_number("rhat", self.rhat, 1)
        require_number("ess", self.ess, 0)
        require_whole("extensions", self.extensions, 0, 12)
        require_one_of("on_fail", self.on_fail, ("fallback", "raise", "warn"))
        vars(self).update({key: _site_names(key, vars(self)[key]) for key in ("ignore", "monitor")})
        for name in self.ignore:
            if _site(name) in _RATES:
                raise InputError(f"ignore cannot hold {name!r}, since plans rest on it")
            if name in self.monitor:
                raise InputError(f"ignore and monitor both hold {name!r}")

    @classmethod
    def strict(cls, *, extensions: int = 5, **options: Any) -> Self:
        """The usual standard for published results: R-hat 1.01 and ESS 400.

        It takes the gate's other arguments: `on_fail`, `ignore` and `monitor`.
        """
        return cls(rhat=1.01, ess=400, extensions=extensions, **options)

    def check(
        self,
        quantities: Mapping[str, ArrayLike],
        *,
        cells: Mapping[str, ArrayLike] | None = None,
        diverging: ArrayLike | None = None,
        log_ratios: ArrayLike | None = None,
        has_rank: bool | None = None,
    ) -> Verdict:
        """Judge draws from any source.

        Args:
            quantities: Chains x draws by name. Each must meet the limits, unless it is ignored.
            cells: The same, but 5% of these may fall short, up to an R-hat of 1.1.
            diverging: Chains x draws: whether each transition diverged.
            log_ratios: Chains x draws, if these were resampled from an approximation: the log of
                the posterior's density over the approximation's, at each proposal.
            has_rank: Whether the model has a rank to change, if known. It only shapes the advice.

        Returns:
            The verdict. It does not warn or raise, whatever `on_fail` is.

        Example:
            >>> draws = np.random.default_rng(0).normal(size=(4, 500))
            >>> Gate().check({"mean": draws}).passed, Gate().check({"mean": draws[:1]}).passed
            (True, False)
        """
        ignored = [name for name in quantities if {name, _site(name)} & set(self.ignore)]
        quantities = {name: x for name, x in quantities.items() if name not in ignored}
        cells = cells or {}
        draws = _stacked([*quantities.values(), *cells.values()])
        table = pd.DataFrame(
            {"kind": ["global"] * len(quantities) + ["cell"] * len(cells)},
            index=pd.Index([*quantities, *cells], name="quantity"),
        ).assign(rhat=np.nan, ess_bulk=np.nan, ess_tail=np.nan, passed=False)
        diagnosis: Diagnosis | None = "defect"
        pareto_k = None
        if not (reasons := _defects(draws, table.index)):
            table["rhat"] = arviz_bridge.rhat(draws)
            table["ess_bulk"] = arviz_bridge.ess(draws, "bulk")
            table["ess_tail"] = arviz_bridge.ess(draws, "tail")
            is_long_enough = (table[["ess_bulk", "ess_tail"]] >= self.ess).all(axis=1)
            table["passed"] = (table["rhat"] <= self.rhat) & is_long_enough
            diagnosis, reasons = self._shortfalls(draws, table, has_rank)
            if divergences := _divergences(diverging):
                diagnosis, reasons = diagnosis or "divergences", reasons + divergences
            if log_ratios is not None:
                pareto_k = _pareto_k(np.asarray(log_ratios))
                if pareto_k > _PARETO_K and diagnosis != "separate modes":
                    diagnosis, reasons = "poor approximation", []
                reasons += [_POOR.format(pareto_k, _PARETO_K)] * (pareto_k > _PARETO_K)
        return Verdict(
            passed=not reasons,
            reasons=tuple(reasons),
            diagnosis=diagnosis,
            table=table,
            notes=(f"The gate was told to ignore {', '.join(ignored)}.",) if ignored else (),
            chains=draws.shape[0],
            draws=draws.shape[1],
            pareto_k=pareto_k,
        )

    def enforce(self, verdict: Verdict, consequence: str) -> None:
        """After a failure, raise or warn as `on_fail` says. A warning ends with `consequence`."""
        if verdict.passed:
            return
        message = f"The convergence gate failed. {' '.join(verdict.reasons)}"
        if self.on_fail == "raise":
            raise ConvergenceError(message, verdict)
        warnings.warn(f"{message} {consequence}", ConvergenceWarning, stacklevel=3)

    def _shortfalls(
        self, draws: Stacked, table: pd.DataFrame, has_rank: bool | None
    ) -> tuple[Diagnosis | None, list[str]]:
        rows = judged(table.assign(position=range(len(table))))
        failures = rows[~rows["passed"]]
        if failures.empty:
            return None, []
        if not (is_moving := np.isfinite(failures["rhat"])).all():
            name = failures.index[~is_moving][0]
            return "defect", [f"The draws of {name} are constant, so the chains are not moving."]

        def is_apart(row: int) -> bool:
            position, rhat = failures["position"].iloc[row], failures["rhat"].iloc[row]
            return rhat > APART_RHAT and are_in_separate_modes(draws[..., position])

        reasons = self._limits_missed(failures, len(table))
        if not is_apart(int(failures["rhat"].argmax())):
            return "too few draws", [*reasons, _TOO_FEW]
        if has_rank or not _rates_agree(rows) or not all(map(is_apart, range(len(failures)))):
            return "separate modes", [*reasons, f"{_MODES} {_CURES[has_rank]}"]
        sites = list(dict.fromkeys(map(_site, failures.index)))
        return "parameters only", [
            f"The chains disagree only on {', '.join(sites)} (R-hat up to "
            f"{failures['rhat'].max():.3f}). They agree on the rates and the log likelihood.",
            "That suggests a symmetry, such as a sign that can flip, which more draws cannot cure. "
            f"Constrain the model, or if only the rates matter, pass Gate(ignore={sites}).",
        ]

    def _limits_missed(self, failures: pd.DataFrame, total: int) -> list[str]:
        ess = failures[["ess_bulk", "ess_tail"]].min(axis=1)
        reasons = []
        if (high := (failures["rhat"] > self.rhat)).any():
            reasons.append(
                f"The chains disagree: R-hat is above {self.rhat:g} for {high.sum()} of "
                f"{total} quantities, up to {failures['rhat'].max():.3f} for "
                f"{failures['rhat'].idxmax()}."
            )
        if (low := ~(ess >= self.ess)).any():
            reasons.append(
                f"There are too few effective draws: ESS is below {self.ess:g} for {low.sum()} of "
                f"{total} quantities, down to {np.floor(ess.min()):.0f} for {ess.idxmin()}."
            )
        return reasons


def _site(quantity: object) -> str:
    """Without the index that picks one of its values."""
    return str(quantity).partition("[")[0]


def _site_names(key: str, names: object) -> tuple[str, ...]:
    names = (names,) if isinstance(names, str) else names
    if not isinstance(names, list | tuple | set) or not all(isinstance(x, str) for x in names):
        raise InputError(f"{key} must be a list of the names of sites, not {names!r}")
    return tuple(sorted(names) if isinstance(names, set) else names)


def _rates_agree(rows: pd.DataFrame) -> bool:
    is_cell = rows["kind"] == "cell"
    is_rate = is_cell | rows.index.map(_site).isin(_RATES)
    return bool(is_cell.any() and "log_likelihood" in rows.index and rows["passed"][is_rate].all())


def _stacked(columns: list[ArrayLike]) -> Stacked:
    shapes = {np.shape(column) for column in columns}
    if len(shapes) != 1 or len(shapes.pop()) != 2:
        raise InputError("the gate needs at least one quantity, all of one shape: chains x draws")
    return np.stack(columns, axis=-1).astype(np.float64)


def _defects(draws: Stacked, names: pd.Index) -> list[str]:
    """Faults under which ArviZ's statistics are missing or misleading."""
    if len(draws) < 2:
        return ["One chain cannot be checked against another. Run two or more chains."]
    if draws.shape[1] < FEWEST_DRAWS:
        return [f"Fewer than {FEWEST_DRAWS} draws a chain cannot be checked. Take more draws."]
    if not (is_finite := np.isfinite(draws).all(axis=(0, 1))).all():
        return [
            f"The draws of {names[~is_finite][0]} are not all finite. Check that the model gives "
            "probabilities between 0 and 1, or try another sampler."
        ]
    return []


def _pareto_k(log_ratios: np.ndarray) -> float:
    """A tail that cannot be fitted fails, with a k that JSON can hold."""
    if log_ratios.size < _FEWEST_RATIOS or not np.isfinite(log_ratios).all():
        return _LARGEST_K
    as_likelihood = -log_ratios[..., None].astype(float)
    return float(
        np.fmin(arviz_bridge.psis_loo(as_likelihood, is_independent=True)[1][0], _LARGEST_K)
    )


def _divergences(diverging: ArrayLike | None) -> list[str]:
    if diverging is None or (share := np.asarray(diverging).mean()) < _DIVERGENT_SHARE:
        return []
    advice = "Use NUTS with a higher target_accept, or reparameterise."
    return [f"{share:.1%} of transitions diverged. {advice}"]
