"""Pilots in the synthetic programme: false claims, coverage, sizing, lost calls and drop-out.

python -m benchmarks.pilots [--only null gain stopping returns risk] [--seeds 0 1 ...]
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayes_collab.data.counts import Counts
from bayes_collab.evaluation.pilots.design import Design
from bayes_collab.evaluation.pilots.dropout import DropOutRule, dropout_risk
from bayes_collab.evaluation.pilots.estimate import estimate_gain
from bayes_collab.evaluation.pilots.impact import measure_impact
from bayes_collab.evaluation.pilots.panel import Panel
from bayes_collab.evaluation.pilots.power import pilot_size
from bayes_collab.evaluation.programme.callers import BestSlots, Limits, RandomSlots
from bayes_collab.evaluation.programme.world import SLOTS, Programme, World
from benchmarks.common import parser_for, print_table

EARLIER_WEEKS, WEEKS, PEOPLE = 4, 12, 1000
ATTEMPTS = [0, 3]  # one on Monday and one on Tuesday: with few attempts, the slot matters
STOPPING_PEOPLE, STOPPING_DOSES = 4000, (0.2, 0.5, 1.0)
RISK_BANDS = [-1, 0.01, 0.1, 0.3, 0.5, 0.7, 1]
# What the exports lack, and the share of it that is lost in the control group and in the other.
LOSSES = [
    ("nothing", 0, 0),
    ("calls", 1 / 3, 1 / 3),
    ("people", 0.1, 0.1),
    ("retries", 0.5, 0.5),
    ("calls", 1 / 3, 0),
    ("calls", 0.05, 0),
    ("calls", 0.2, 0.1),
]


class Run:
    """One programme, in which `treated` people get their best slots and the rest random ones."""

    def __init__(self, seed: int, people: int = PEOPLE) -> None:
        self.world = World(Programme(), seed, people)
        self.best = BestSlots(self.world, seed, Limits())
        self.random = RandomSlots(self.world, seed + 10**6, Limits())

    def week(self, treated: np.ndarray | bool, attempts: Sequence[int] = ATTEMPTS) -> pd.DataFrame:
        """Play a week, and return each person's totals."""
        users, slots = self.world.people.index, self.random.slots()
        if np.any(treated):
            slots = np.where(np.reshape(treated, (-1, 1)), self.best.slots(), slots)
        log = self.world.dial(np.where(np.isin(np.arange(slots.shape[1]), attempts), slots, -1))
        self.best.learn(log)
        self.log = log.assign(user=users.get_indexer(log["user"]))
        return totals_of(self.log, users)

    def counts(self) -> Counts:
        answers, calls = self.best.counts().astype(np.int32)
        return Counts(self.world.people.index, pd.Index(SLOTS), calls, answers)


def totals_of(log: pd.DataFrame, users: pd.Index) -> pd.DataFrame:
    """The log's `user` is a position among these."""
    calls, answers = (np.bincount(log["user"], each, len(users)) for each in (None, log["reward"]))
    return pd.DataFrame({"planned": 1, "calls": calls, "delivered": answers}, users)


def panel_of(weeks: Sequence[pd.DataFrame]) -> Panel:
    wide = pd.concat(weeks, axis=1).fillna(0).astype(int)
    return Panel(wide.index, *(wide[name].to_numpy().T for name in ("calls", "delivered")))


def dosed(people: pd.DataFrame, dose: float) -> np.ndarray:
    """The places whose people get their best slots, if treated. Fewer make a smaller gain."""
    return np.arange(len(people)) < dose * len(people)


def pilot(seed: int, dose: float, size: int = PEOPLE) -> pd.DataFrame:
    """The weekly looks at messages delivered, with the truth and the size forecast beside them."""
    run, design, weeks, enrolled = Run(seed, size), Design(), [], []
    earlier = panel_of([run.week(False) for _ in range(EARLIER_WEEKS)])
    rng = np.random.default_rng([seed, 2])
    for week in range(WEEKS):
        people = run.world.people
        design = design.enrol(week, 0.5, people.index, run.counts(), rng, people)
        weeks.append(run.week(~design.is_control(people.index) & dosed(people, dose)))
        enrolled.append(len(design.members))
    found = measure_impact(design, enumerate(weeks))
    looks = found.looks.xs("delivered", level="measure").assign(error=found.errors)
    more = delivered(seed, dose, size) - delivered(seed, 0, size) if dose else 0
    truth = more / np.cumsum(enrolled)
    smallest = pilot_size(earlier, gain=0.02, control=0.5).table["smallest_gain"]
    return looks.assign(truth=truth, smallest_gain=smallest)


def delivered(seed: int, dose: float, size: int) -> np.ndarray:
    """The running total, had everyone been in one group and met the pilot's luck."""
    run = Run(seed, size)
    treated = dosed(run.world.people, dose)
    for _ in range(EARLIER_WEEKS):
        run.week(False)
    return np.cumsum([run.week(treated)["delivered"].sum() for _ in range(WEEKS)])


def report_pilots(seeds: Sequence[int], is_real: bool) -> None:
    looks = pd.concat({seed: pilot(seed, float(is_real)) for seed in seeds}, names=["seed"])
    last = looks.xs(WEEKS, level="week")

    def ever(flags: pd.Series) -> str:
        return f"{flags.groupby('seed').any().sum()} of {len(seeds)}"

    missed = (looks["low"] > looks["truth"]) | (looks["high"] < looks["truth"])
    error = last["gain"] - last["truth"]
    rows = {
        "True gain after the last week, in points": f"{100 * last['truth'].mean():.2f}",
        "Error of the estimate": f"{100 * error.mean():+.2f} ± {100 * error.sem():.2f}",
        "Half-width of the last interval": f"{50 * (last['high'] - last['low']).mean():.2f}",
        "Pilots that ever claim a gain": ever(looks["low"] > 0),
        "Pilots that ever claim a loss": ever(looks["high"] < 0),
        "Pilots whose interval ever misses the truth": ever(missed),
        "Gain needed for 80% power, as forecast": f"{100 * last['smallest_gain'].mean():.2f}",
        "The same, as found": f"{100 * np.quantile(last['truth'] - last['low'], 0.8):.2f}",
    }
    print_table(["A real gain" if is_real else "No gain", ""], rows.items())


def report_stopping(seeds: Sequence[int]) -> None:
    """Each pilot ends at its first verdict of a gain, or after its last week."""
    rows = []
    for dose in STOPPING_DOSES:
        pilots = (pilot(seed, dose, STOPPING_PEOPLE) for seed in seeds)
        ends = pd.concat([*(pd.concat([x[x["low"] > 0], x[-1:]])[:1] for x in pilots)])
        ends = ends.reset_index()
        bayes = pd.DataFrame(map(estimate_gain, ends["gain"], ends["error"]))
        for name, kept in (("Those that stopped", ends["low"] > 0), ("All", ends.index >= 0)):
            own, found, truth = ends[kept], bayes[kept], ends["truth"][kept]
            biases = (100 * (x - truth) for x in (own["gain"], found["mean"]))
            held = (truth.between(x["low"], x["high"]).mean() for x in (own, found))
            rows.append([f"{100 * truth.mean():.2f}", name, len(own)])
            rows[-1] += [f"{x.mean():+.2f} ± {x.sem():.2f}" for x in biases]
            rows[-1] += [f"{x:.0%}" for x in held]
    header = ["True gain", "Pilots", "Count", "Bias: measured", "Bias: estimate"]
    print_table([*header, "Held: sequential interval", "Held: estimate's"], rows)


def looks_with_losses(seed: int, is_real: bool) -> dict[tuple[str, float, float], pd.DataFrame]:
    """One pilot, as each of `LOSSES` leaves it. The planner has seen every call."""
    run, design, rng = Run(seed), Design(), np.random.default_rng([seed, 2])
    weeks = {loss: [] for loss in LOSSES}
    for _ in range(EARLIER_WEEKS):
        run.week(False)
    for week in range(WEEKS):
        people = run.world.people
        design = design.enrol(week, 0.5, people.index, run.counts(), rng, people)
        is_control = design.is_control(people.index)
        run.week(~is_control & is_real)
        rows = run.log["user"]
        for (what, *shares), frames in weeks.items():
            luck = rng.random(len(people))[rows] if what == "people" else rng.random(len(rows))
            is_lost = luck < np.where(is_control[rows], *shares)
            is_lost &= rows.duplicated().to_numpy() | (what != "retries")
            frames.append(totals_of(run.log[~is_lost], people.index).assign(due=len(ATTEMPTS)))
    return {
        loss: measure_impact(design, enumerate(frames)).looks.xs("delivered", level="measure")
        for loss, frames in weeks.items()
    }


def report_returns(seeds: Sequence[int]) -> None:
    null, real = ([looks_with_losses(seed, is_real) for seed in seeds] for is_real in (False, True))
    rows = []
    for loss in LOSSES:
        withheld = [sum(x[loss]["gain"].isna().any() for x in runs) for runs in (null, real)]
        claims = sum((x[loss]["low"] > 0).any() for x in null)
        rows.append([f"{loss[0]}: {loss[1]:.0%} and {loss[2]:.0%}", *withheld, claims])
    header = ["Ever withheld, with no gain", "With a real gain", "Ever claim a gain, with none"]
    print_table([f"Lost, in {len(seeds)} pilots", *header], rows)


def risk_and_outcome(seed: int, known: int, ahead: int = 4) -> pd.DataFrame:
    """Of people who do not meet the rule yet and stay enrolled. Each gets nine attempts."""
    run, rule = Run(seed, 5000), DropOutRule()
    weeks = [run.week(False, range(9)) for _ in range(known + ahead)]
    risk = dropout_risk(panel_of(weeks[:known]), rule, ahead)
    risk = risk[~risk["already"] & risk.index.isin(weeks[-1].index)]
    missed = (pd.concat([week["delivered"] for week in weeks], axis=1) == 0).loc[risk.index]
    missed = missed.T.reset_index(drop=True)
    met = missed.rolling(rule.in_a_row).sum() == rule.in_a_row
    met |= missed.rolling(rule.out_of, min_periods=1).sum() >= rule.missed
    return risk.assign(met=met[known:].any())


def report_risk(seeds: Sequence[int]) -> None:
    rows = []
    for known in (4, 8, 20):
        risk = pd.concat(risk_and_outcome(seed, known) for seed in seeds)
        for band, part in risk.groupby(pd.cut(risk["chance"], RISK_BANDS), observed=True):
            shares = [f"{part[name].mean():.3f}" for name in ("chance", "met")]
            rows.append([known, f"{max(band.left, 0):g} to {band.right:g}", len(part), *shares])
    print_table(["Weeks of log", "Chance", "People", "Mean chance", "Dropped out"], rows)


def main() -> None:
    parts = ["null", "gain", "stopping", "returns", "risk"]
    arguments = parser_for(__doc__, "pilots", 200, parts).parse_args()
    for part in arguments.only:
        if part == "risk":
            report_risk(arguments.seeds[:10])
        elif part == "stopping":
            report_stopping(arguments.seeds)
        elif part == "returns":
            report_returns(arguments.seeds[:100])
        else:
            report_pilots(arguments.seeds, is_real=part == "gain")


if __name__ == "__main__":
    main()
