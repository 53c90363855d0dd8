"""The rivals of the regret benchmark: simple rules, and three libraries from the `rivals` extra.

They share no code with the package. Each library runs with the best of six to eight settings,
picked on seed 100 of `lowrank`, `cluster` and `mixture`.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

Shape = tuple[int, int]


class Uniform:
    """Random arms. Also keeps the counts that the other policies use."""

    def __init__(self, shape: Shape, seed: int) -> None:
        self.n, self.m = shape
        self.users, self.rng = np.arange(self.n), np.random.default_rng([seed, 2])
        self.wins, self.losses = np.zeros(shape), np.zeros(shape)

    def choose(self) -> np.ndarray:
        return self.rng.integers(self.m, size=self.n)

    def learn(self, arms: np.ndarray, rewards: np.ndarray) -> None:
        self.wins[self.users, arms] += rewards
        self.losses[self.users, arms] += 1 - rewards

    def pooled_draws(self) -> np.ndarray:
        return self.rng.beta(1 + self.wins.sum(0), 1 + self.losses.sum(0), (self.n, self.m))


class PerUser(Uniform):
    """Beta Thompson sampling, each user alone."""

    def choose(self) -> np.ndarray:
        return self.rng.beta(1 + self.wins, 1 + self.losses).argmax(1)


class Pooled(Uniform):
    """Beta Thompson sampling that ignores who the user is."""

    def choose(self) -> np.ndarray:
        return self.pooled_draws().argmax(1)


class Shrunk(Uniform):
    """Each user's own rate, shrunk towards a pooled draw by `strength` pseudo-pulls."""

    def __init__(self, shape: Shape, seed: int, strength: float = 5) -> None:
        super().__init__(shape, seed)
        self.strength = strength

    def choose(self) -> np.ndarray:
        wins = self.wins + self.strength * self.pooled_draws()
        return (wins / (self.wins + self.losses + self.strength)).argmax(1)


class VowpalWabbit(Uniform):
    """SquareCB on user x arm features, through the file driver, which is its fastest route."""

    def __init__(self, shape: Shape, seed: int) -> None:
        import vowpalwabbit

        super().__init__(shape, seed)
        self.workspace, self.folder = vowpalwabbit.Workspace, tempfile.TemporaryDirectory()
        bits = max(19, int(np.log2(self.n * self.m)) + 3)
        self.options = (
            f"--cb_explore_adf --squarecb --gamma_scale 100 -q UA -b {bits} --random_seed {seed}"
        )
        self.actions = [f"|A a{a}\n" for a in range(self.m)]
        self.queries = [f"shared |U u{u}\n{''.join(self.actions)}\n" for u in self.users]
        self.batch = []

    def choose(self) -> np.ndarray:
        data, model, out = (Path(self.folder.name, name) for name in ("data", "model", "out"))
        data.write_text("".join(self.batch + self.queries))
        start = f"-i {model} --preserve_performance_counters" if model.exists() else self.options
        self.workspace(f"{start} -l 0.3 -d {data} -p {out} -f {model} --quiet").finish()
        text = ",".join(out.read_text().split()[-self.n :]).replace(":", ",")
        pairs = np.array(text.split(","), float).reshape(self.n, self.m, 2)
        pmf = np.zeros((self.n, self.m))
        pmf[self.users[:, None], pairs[..., 0].astype(int)] = pairs[..., 1]
        cdf = pmf.cumsum(1)
        arms = (cdf < self.rng.random((self.n, 1)) * cdf[:, -1:]).sum(1)
        self.propensity = pmf[self.users, arms]
        return arms

    def learn(self, arms: np.ndarray, rewards: np.ndarray) -> None:
        self.batch = []
        for u in self.rng.permutation(self.n):
            lines = self.actions.copy()
            lines[arms[u]] = f"0:{0.5 - rewards[u]}:{self.propensity[u]} {lines[arms[u]]}"
            self.batch.append(f"shared |U u{u}\n{''.join(lines)}\n")


class BayesianBandits(Uniform):
    """A sparse linear model of arm + user + user x arm, its posterior sd scaled by 0.2."""

    def __init__(self, shape: Shape, seed: int, temper: float = 0.2) -> None:
        import bayesianbandits as bb
        from scipy.sparse import csc_array

        super().__init__(shape, seed)
        n, m = shape

        def design(users: np.ndarray, arms: np.ndarray) -> Any:
            columns = np.c_[arms, m + users, m + n + users * m + arms].ravel()
            rows = np.repeat(np.arange(len(users)), 3)
            prior_sds = np.tile([0.3, 0.01, 0.1], len(users))
            return csc_array((prior_sds, (rows, columns)), shape=(len(users), m + n + n * m))

        class Featurizer(bb.ArmFeaturizer):
            def transform(self, X: Any, *, action_tokens: Any) -> Any:
                return design(np.tile(X, len(action_tokens)), np.repeat(action_tokens, len(X)))

        self.design = design
        self.model = bb.NormalRegressor(alpha=temper**-2, beta=(0.45 * temper) ** -2, sparse=True)
        self.agent = bb.LipschitzContextualAgent(
            [bb.Arm(a) for a in range(m)],
            bb.ThompsonSampling(),
            Featurizer(),
            self.model,
            random_seed=seed,
        )

    def choose(self) -> np.ndarray:
        # One pull() shares a draw among its rows, so ten calls spread the exploration.
        return np.concatenate([self.agent.pull(part) for part in np.array_split(self.users, 10)])

    def learn(self, arms: np.ndarray, rewards: np.ndarray) -> None:
        self.model.partial_fit(self.design(self.users, arms), rewards - 0.5)


class Mabwiser(Uniform):
    """LinUCB whose context is the user's history of residuals."""

    def __init__(self, shape: Shape, seed: int) -> None:
        from mabwiser.mab import MAB, LearningPolicy

        super().__init__(shape, seed)
        linucb = LearningPolicy.LinUCB(alpha=0.25, l2_lambda=10.0)
        self.mab, self.early = MAB(list(range(self.m)), linucb, seed=seed), []

    def choose(self) -> np.ndarray:
        pulls = self.wins + self.losses
        means = (self.wins.sum(0) + 1) / (pulls.sum(0) + 2)
        self.context = np.c_[np.ones(self.n), 4 * (self.wins - pulls * means) / (pulls + 2)]
        return super().choose() if len(self.early) < 2 else np.array(self.mab.predict(self.context))

    def learn(self, arms: np.ndarray, rewards: np.ndarray) -> None:
        super().learn(arms, rewards)
        if len(self.early) == 2:
            self.mab.partial_fit(arms, rewards, self.context)
            return
        self.early.append((arms, rewards, self.context))
        if len(self.early) == 2:
            self.mab.fit(*map(np.concatenate, zip(*self.early, strict=True)))


class AsPolicy:
    """A rival, which plays every user once a round, behind the simulator's interface."""

    def __init__(self, make: Callable[[Shape, int], Uniform], arms: list[Any], seed: int) -> None:
        self.make, self.arms, self.seed = make, pd.Index(arms), seed
        self.rival: Any = None

    def choose(self, users: np.ndarray) -> pd.DataFrame:
        self.rival = self.rival or self.make((len(users), len(self.arms)), self.seed)
        return pd.DataFrame({"user": users, "arm": self.arms[self.rival.choose()]})

    def update(self, log: pd.DataFrame) -> None:
        self.rival.learn(self.arms.get_indexer(log["arm"]), log["reward"].to_numpy(float))


RULES = {
    "Uniform": partial(AsPolicy, Uniform),
    "Per-user Beta": partial(AsPolicy, PerUser),
    "Pooled Beta": partial(AsPolicy, Pooled),
    "Shrunk Beta, 5": partial(AsPolicy, Shrunk),
    "Shrunk Beta, 20": partial(AsPolicy, partial(Shrunk, strength=20)),
}
LIBRARIES = {
    "Vowpal Wabbit": partial(AsPolicy, VowpalWabbit),
    "bayesianbandits": partial(AsPolicy, BayesianBandits),
    "MABWiser": partial(AsPolicy, Mabwiser),
}
