"""Formulas on a public log, beside Bambi and statsmodels.

    python benchmarks/formulas.py FOLDER --rivals PYTHON [--cases fixed varying]

FOLDER holds covidaffect_log.csv. PYTHON is that of an environment with bambi, nutpie and
statsmodels. Each fit has a process of its own, and is timed from the data frame to its draws. Every
sampler keeps 4 chains of 1,000 draws, under the same priors but for the slots'. Ours compiles
afresh, while Bambi keeps PyTensor's cache, which a short fit fills first.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

CASES = {
    "fixed": "weekend + bs(day, df=4) + weekend:late",
    "varying": "weekend + scale(day) + (1 + scale(day) | user)",
}
OURS, RIVALS = ("Gibbs", "Laplace"), ("nutpie", "pymc", "statsmodels")
_DRAWS, _PRIOR_SD, _SPLINE = 1000, 2.5, "bs(day, df=4)"


def read(folder: Path) -> pd.DataFrame:
    log = pd.read_csv(folder / "covidaffect_log.csv", dtype={"user": str})
    when = pd.to_datetime(log["timestamp"])
    return log[["user", "day", "reward"]].assign(
        time=when,
        arm=log["slot"].map("{:02}".format),
        weekend=(when.dt.day_of_week >= 5) * 1.0,
        late=(log["slot"] >= 19) * 1.0,
    )


def ours(log: pd.DataFrame, formula: str, tool: str, draws: int) -> dict[str, np.ndarray]:
    import bayes_collab as bc

    terms = ["weekend", _SPLINE, "weekend:late", "scale(day)"]
    priors = {term: _PRIOR_SD for term in terms if term in formula}
    model = bc.CallRegression(formula, history=False, priors=priors)
    post = bc.fit(log, model=model, sampler=getattr(bc, tool)(draws=draws))
    print(post.verdict.headline(), file=sys.stderr)
    sites = post.fit.draws.generated.shared
    found = {name: x for name, x in sites.items() if name not in ("answer", "first_call")}
    for name in (name for name in found if name.endswith("|user")):
        found[name] = found[name][..., np.argsort(post.fit.terms[name][:-1])]
    slots = sites["answer"][..., : log["arm"].nunique()]
    return found | {"arm": slots[..., 1:] - slots[..., :1]}


def bambi(log: pd.DataFrame, formula: str, tool: str, draws: int) -> dict[str, np.ndarray]:
    import bambi as bmb

    priors = {
        "common": bmb.Prior("Normal", mu=0, sigma=_PRIOR_SD),
        "group_specific": bmb.Prior("Normal", mu=0, sigma=bmb.Prior("HalfNormal", sigma=1)),
    }
    model = bmb.Model(f"reward ~ arm + {formula}", log, "bernoulli", priors, auto_scale=False)
    if _SPLINE in formula:  # nutpie takes no comma in a name
        model.set_alias({_SPLINE: "spline"})
    options = {"chains": 4, "cores": 1, "random_seed": 0, "progressbar": False}
    fitted = model.fit(draws, draws, inference_method=tool, **options)
    return {name.replace("spline", _SPLINE): x.to_numpy() for name, x in fitted.posterior.items()}


def statsmodels(log: pd.DataFrame, formula: str) -> pd.DataFrame:
    import statsmodels.formula.api as smf

    fitted = smf.logit(f"reward ~ arm + {formula}", log).fit(disp=False)
    table = pd.DataFrame({"mean": fitted.params, "sd": fitted.bse, "error": 0.0, "ess": np.inf})
    terms = table.index.str.replace(r"\[.*", "", regex=True)
    return table.set_axis(terms + " " + table.groupby(terms).cumcount().astype(str).to_numpy())


def summarised(sites: dict[str, np.ndarray]) -> pd.DataFrame:
    import arviz as az

    rows = {}
    for name, values in sites.items():
        for number, x in enumerate(np.moveaxis(values.reshape(*values.shape[:2], -1), 2, 0)):
            ess = float(az.ess(x.astype(float)))
            rows[f"{name} {number}"] = x.mean(), x.std(), x.std() / ess**0.5, ess
    return pd.DataFrame.from_dict(rows, "index", columns=["mean", "sd", "error", "ess"])


def fit_one(folder: Path, case: str, tool: str, out: Path) -> None:
    log, formula = read(folder), CASES[case]
    if tool in OURS:
        from bayes_collab import fit  # noqa: F401  (no import is timed)
    elif tool == "statsmodels":
        import statsmodels.formula.api as _  # noqa: F401
    else:
        bambi(log, formula, tool, 5)
    started, cpu = time.perf_counter(), sum(os.times()[:4])
    if tool == "statsmodels":
        found = statsmodels(log, formula)
    else:
        found = (ours if tool in OURS else bambi)(log, formula, tool, _DRAWS)
    seconds = {"wall": time.perf_counter() - started, "cpu": sum(os.times()[:4]) - cpu}
    (found if tool == "statsmodels" else summarised(found)).assign(**seconds).to_csv(out)


def report(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Each fit against our exact one. A z is a gap between means over its Monte Carlo error."""
    rows, exact = {}, tables["Gibbs"]
    for tool, table in tables.items():
        other = table.loc[exact.index]
        gaps = other["mean"] - exact["mean"]
        z = gaps / np.hypot(other["error"], exact["error"])
        rows[tool] = {
            "wall s": other["wall"].iloc[0],
            "CPU s": other["cpu"].iloc[0],
            "least ESS": other["ess"].min(),
            "values": len(z),
            "rms z": np.sqrt((z**2).mean()),
            "largest z": z.abs().max(),
            "largest gap in sds": (gaps / exact["sd"]).abs().max(),
            "largest sd ratio - 1": (other["sd"] / exact["sd"] - 1).abs().max(),
        }
    return pd.DataFrame(rows).T.round(2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rivals", default=sys.executable)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--runs", type=Path, default=Path(__file__).parent / "runs" / "formulas")
    parser.add_argument("--fit", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.fit:
        return fit_one(options.folder, *options.fit)
    options.runs.mkdir(parents=True, exist_ok=True)
    for case in options.cases:
        tables = {}
        for tool in (*OURS, *RIVALS[: 3 - ("|" in CASES[case])]):
            if not (out := options.runs / f"{case}-{tool}.csv").exists():
                python = sys.executable if tool in OURS else options.rivals
                command = [python, "-P", __file__, options.folder, "--fit", case, tool, out]
                cold = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "0"}
                subprocess.run(command, check=True, env=cold)
            tables[tool] = pd.read_csv(out, index_col=0)
        print(f"{CASES[case]}\n{report(tables).to_string()}\n", flush=True)
    return None


if __name__ == "__main__":
    main()
