"""What Thompson sampling remembers beyond counts: its settings, chains and verdicts."""

import math
from typing import Any

import numpy as np
import pandas as pd

from bayes_collab.inference.verdict import COLUMNS, Verdict
from bayes_collab.policies.thompson import ThompsonSampling
from bayes_collab.samplers.chain import WarmStart
from bayes_collab.storage.archive import Arrays, Record, under, within
from bayes_collab.storage.settings import MODELS, from_table, to_table

_STATISTICS = ["rhat", "ess_bulk", "ess_tail"]


def keywords_of(policy: ThompsonSampling) -> dict[str, Any]:
    """The constructor's keywords, but for `seed` and `progress`."""
    names = ("model", "sampler", "gate", "goal", "max_users")
    recipe = {name: getattr(policy._recipe, name) for name in names}
    return recipe | {"exploration": policy._exploration}


def packed(policy: ThompsonSampling) -> tuple[Record, Arrays]:
    settings = keywords_of(policy)
    model, most = settings["model"], settings["max_users"]
    is_built_in = type(model) in MODELS.values()
    own = {"kind": "function", "name": repr(model)}
    settings["model"] = _nan_as_null(to_table("model", model)) if is_built_in else own
    settings |= {section: to_table(section, settings[section]) for section in ("sampler", "gate")}
    settings["max_users"] = most and int(most)
    arrays = under("chains", packed_chains(policy._warm))
    for number, verdict in enumerate(policy.verdicts):
        arrays[f"verdicts/{number}"] = verdict.table[_STATISTICS].to_numpy(float)
    return {"settings": settings, "verdicts": list(map(_packed_verdict, policy.verdicts))}, arrays


def unpacked(arms: pd.Index, record: Record, arrays: Arrays, model: Any) -> ThompsonSampling:
    """`model` is the user's own, where the state has none."""
    saved = record["settings"]
    policy = ThompsonSampling(
        arms,
        model=from_table("model", saved["model"]) if model is None else model,
        sampler=from_table("sampler", saved["sampler"]),
        gate=from_table("gate", saved["gate"]),
        **{name: saved[name] for name in ("goal", "max_users", "exploration")},
    )
    policy._warm = unpacked_chains(within("chains", arrays))
    policy._verdicts = [
        _unpacked_verdict(verdict, arrays[f"verdicts/{number}"])
        for number, verdict in enumerate(record["verdicts"])
    ]
    return policy


def packed_chains(warm: WarmStart | None) -> Arrays:
    if warm is None:
        return {}
    sites = under("shared", warm.shared) | under("local", warm.local)
    return {"calls": np.array(warm.calls, np.int64), **sites}


def unpacked_chains(arrays: Arrays) -> WarmStart | None:
    if not arrays:
        return None
    return WarmStart(within("shared", arrays), within("local", arrays), int(arrays["calls"]))


def _packed_verdict(verdict: Verdict) -> Record:
    table = verdict.table
    return {
        "passed": bool(verdict.passed),
        "reasons": verdict.reasons,
        "notes": verdict.notes,
        "chains": int(verdict.chains),
        "draws": int(verdict.draws),
        "table": {
            "quantity": table.index.tolist(),
            "kind": table["kind"].tolist(),
            "passed": table["passed"].tolist(),
        },
    }


def _unpacked_verdict(record: Record, statistics: np.ndarray) -> Verdict:
    fields = {name: record[name] for name in ("passed", "chains", "draws")}
    fields |= {name: tuple(record[name]) for name in ("reasons", "notes")}
    if len(statistics):
        table = pd.DataFrame(record["table"] | dict(zip(_STATISTICS, statistics.T, strict=True)))
        fields["table"] = table.set_index("quantity")[COLUMNS]
    return Verdict(**fields)


def _nan_as_null(value: Any) -> Any:
    """JSON has no NaN, and a prior reads either as not set."""
    if isinstance(value, dict):
        return {key: _nan_as_null(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_nan_as_null, value))
    return None if isinstance(value, float) and math.isnan(value) else value
