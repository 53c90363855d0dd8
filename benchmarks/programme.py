"""Delivery, calls, calibration and limits in the simulated weekly programme.

    python -m benchmarks.programme RUNS                      # everything, gated, on ten seeds
    python -m benchmarks.programme RUNS --seeds 50 --budgets 2.5 --worlds programme
    python -m benchmarks.programme RUNS --seeds --plot delivery.png      # only report

Each finished run is kept in the folder RUNS, and is not made again. The tables cover every run
there. The policy `boosted` needs scikit-learn.
"""

import argparse
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import bayes_collab as bc
from bayes_collab.cli.fit_options import use_compilation_cache
from bayes_collab.evaluation.programme.callers import RIVALS, CallerFactory, Limits, PolicyCaller
from bayes_collab.evaluation.programme.scoring import HEADLINES, run_programme
from bayes_collab.evaluation.programme.world import WORLDS
from bayes_collab.io.atomic import replacing

_SETTING = ["world", "budget", "lines"]
_CALIBRATED_FROM = 5  # the week


class WithCovariates(PolicyCaller):
    """It is told each person's district and kind of phone, as the boosted trees are."""

    def call(self) -> pd.DataFrame:
        self.policy.covariates = (
            self.world.people
            if self.policy.covariates is None
            else self.world.people.combine_first(self.policy.covariates)
        )
        return super().call()


OURS = {"thompson": PolicyCaller, "covariates": WithCovariates}


def caller(name: str) -> CallerFactory:
    if name == "boosted":
        from benchmarks.boosted_trees import BoostedTrees

        return BoostedTrees
    if name in OURS:
        return partial(OURS[name], make=lambda arms, seed: bc.ThompsonSampling(arms, seed=seed))
    return RIVALS[name]


def run_missing(args: argparse.Namespace) -> None:
    names = [*args.rivals, args.ours]
    for seed, world, budget, lines in product(args.seeds, args.worlds, args.budgets, args.lines):
        if world != "programme" and (lines or budget not in (0, 2.5)):
            continue
        for name in names[-1:] if lines else names:
            keys = {"world": world, "budget": budget, "lines": lines, "policy": name, "seed": seed}
            path = args.runs / f"{'_'.join(map(str, keys.values()))}.csv"
            if path.exists() or (lines and budget != 2.5):
                continue
            limits = Limits(budget or None, lines or None)
            weeks = run_programme(
                caller(name), WORLDS[world], seed, limits=limits, weeks=args.weeks, users=1000
            )
            with replacing(path) as file:
                weeks.assign(**keys).to_csv(file)


def report(weeks: pd.DataFrame) -> None:
    measures = [name for name in (*HEADLINES, "over_lines", "gate_passed") if name in weeks]
    runs = weeks.groupby([*_SETTING, "seed", "policy"])[measures].mean()
    by_policy = runs.groupby([*_SETTING, "policy"])
    print("Means. A budget or lines of 0 is none.")
    print(by_policy.mean().assign(seeds=by_policy.size()).round(3).to_string(na_rep=""))
    for ours in sorted(set(OURS) & set(weeks["policy"])):
        lead = runs.xs(ours, level="policy")[HEADLINES] - runs.drop(ours, level="policy")[HEADLINES]
        lead = lead.dropna().groupby([*_SETTING, "policy"])
        print(f"\nThe lead of {ours} on the same seeds, with standard errors.")
        table = lead.agg(["mean", "sem"])
        table["seeds", ""] = lead.size()
        print(table.round(3).to_string(na_rep=""))
        later = weeks[(weeks["policy"] == ours) & (weeks["week"] >= _CALIBRATED_FROM)]
        print(f"\nExpected less observed, from week {_CALIBRATED_FROM}, by attempt and weekly.")
        errors = {setting: _errors(own) for setting, own in later.groupby(_SETTING)}
        print(pd.DataFrame(errors).T.round(3).to_string(na_rep=""))


def _errors(weeks: pd.DataFrame) -> dict[str, float]:
    totals, weekly = weeks.sum(numeric_only=True), weeks["expected_share"] - weeks["delivered"]
    by_attempt = {
        str(n): (totals[f"expected_{n}"] - totals[f"answered_{n}"]) / totals[f"dialled_{n}"]
        for n in range(1, 10)
        if totals[f"dialled_{n}"]
    }
    return by_attempt | {
        "share": weekly.mean(),
        "share_sd": weekly.std(),
        "calls": weeks["calls"].mean(),
    }


def curves(weeks: pd.DataFrame, ours: str) -> dict[str, pd.DataFrame]:
    """Each policy's means by budget, on the seeds that every policy has at every budget."""
    is_other = weeks["policy"].isin(set(OURS) - {ours})
    weeks = weeks[(weeks["world"] == "programme") & (weeks["lines"] == 0) & ~is_other]
    runs = weeks.groupby(["seed", "policy", "budget"])[HEADLINES].mean()
    sizes = runs.groupby("seed").size()
    means = runs.loc[sizes.index[sizes == sizes.max()]].groupby(["policy", "budget"]).mean()
    found = {name: own.droplevel(0).sort_values("calls") for name, own in means.groupby("policy")}
    print(f"\nCurves are on the seeds {sizes.index[sizes == sizes.max()].tolist()}.")
    return found


def report_savings(by_policy: dict[str, pd.DataFrame], ours: str) -> None:
    print("The share of each rival's calls that is saved at equal delivery, by the rival's budget.")
    own, saved = by_policy[ours], {}
    for name, curve in by_policy.items():
        calls = np.interp(curve["delivered"], own["delivered"], own["calls"], np.nan, np.nan)
        saved[name] = 1 - calls / curve["calls"]
    print(pd.DataFrame(saved).drop(columns=ours).T.round(3).to_string(na_rep=""))


def plot(by_policy: dict[str, pd.DataFrame], ours: str, path: Path) -> None:
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    titles = {"delivered": "Everyone", "hardest_fifth": "The hardest fifth to reach"}
    for axes, (measure, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        for policy, curve in by_policy.items():
            style = {"color": "black", "linewidth": 2.2} if policy == ours else {"linewidth": 1.2}
            label = "bayes_collab" if policy == ours else policy
            axes.plot(curve["calls"], curve[measure], "o-", markersize=4, label=label, **style)
        axes.set(title=title, xlabel="Calls dialled a week, per person", ylabel="Share delivered")
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.suptitle("A synthetic programme of 1,000 people over 30 weeks")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", type=Path)
    parser.add_argument("--seeds", type=int, nargs="*", default=range(50, 60))
    parser.add_argument("--worlds", nargs="+", choices=WORLDS, default=list(WORLDS))
    parser.add_argument("--budgets", type=float, nargs="+", default=[1.5, 2.0, 2.5, 3.0, 0.0])
    parser.add_argument("--lines", type=int, nargs="+", default=[0, 130])
    parser.add_argument("--rivals", nargs="*", default=[*RIVALS, "boosted"])
    parser.add_argument("--weeks", type=int, default=30, help="use a new RUNS for each length")
    parser.add_argument("--ours", choices=OURS, default="thompson")
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    use_compilation_cache()
    args.runs.mkdir(parents=True, exist_ok=True)
    run_missing(args)
    weeks = pd.concat(map(pd.read_csv, sorted(args.runs.glob("*.csv"))))
    report(weeks)
    ours = args.ours
    if ours in (by_policy := curves(weeks, ours)):
        report_savings(by_policy, ours)
    if args.plot:
        plot(by_policy, ours, args.plot)


if __name__ == "__main__":
    main()
