"""A small synthetic programme, in the one shape that the tests share to save compiling."""

import numpy as np
import pandas as pd

import bayes_collab as bc

ARMS = ["dawn", "noon", "dusk", "night"]
USERS = [f"+1555{number:04d}" for number in range(40)]
# Even users answer at dawn, and odd ones at dusk.
TRUTH = np.array([[0.85, 0.3, 0.1, 0.2], [0.1, 0.3, 0.85, 0.2]])
LAX_GATE = {"rhat": 100.0, "ess": 0, "extensions": 0}


def calls(week, each=10, users=USERS):
    rng = np.random.default_rng(week)
    user = np.repeat(np.arange(len(users)), each)
    arm = rng.integers(len(ARMS), size=len(user))
    return pd.DataFrame(
        {
            "user": pd.Index(users).take(user),
            "arm": np.take(ARMS, arm),
            "reward": (rng.random(len(user)) < TRUTH[user % 2, arm]).astype(int),
            "call_id": [f"{week}-{number}" for number in range(len(user))],
        }
    )


def quick_thompson(arms=ARMS, **options):
    """Too short to converge, under a gate that does not mind."""
    quick = {
        "model": bc.LowRankMixture(rank=2),
        "sampler": bc.Gibbs(chains=2, warmup=10, draws=8),
        "gate": bc.Gate(**LAX_GATE),
    }
    return bc.ThompsonSampling(arms, **quick | options)


def skip_the_gate(monkeypatch):
    """Its statistics cost more than a tiny fit does."""
    monkeypatch.setattr(bc.Gate, "check", lambda *_, **__: bc.Verdict(passed=True))
