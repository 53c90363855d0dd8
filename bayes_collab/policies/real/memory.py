"""What RealBandit remembers beyond counts, and its form as JSON and plain arrays."""

import json
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from bayes_collab.data.ids import as_ids
from bayes_collab.policies.features import Columns, FeatureLog
from bayes_collab.policies.real.linear import BaseFit
from bayes_collab.policies.real.pulls import Pending, PullLog
from bayes_collab.policies.savable import Arrays, Record, Snapshot

ONE_HOT = Columns(0, None)


@dataclass
class Memory:
    """`columns` is None until the first outcomes. `fits` has the keys "all" and "forced"."""

    columns: Columns | None = None
    pulls: PullLog = field(default_factory=lambda: PullLog(0))
    pending: Pending = field(default_factory=Pending)
    fits: dict[str, BaseFit] = field(default_factory=dict)

    def snapshot(self) -> Snapshot:
        columns = self.columns and [
            self.columns.width,
            self.columns.names and [*self.columns.names],
        ]
        fits = {name: [fit.penalty, fit.rows] for name, fit in self.fits.items()}
        arrays = {
            "users": _encoded(self.pulls.users),
            **vars(self.pulls.observations),
            "forced": self.pulls.forced,
            "pending_users": _encoded(self.pending.users),
            "pending_arms": self.pending.arms,
        }
        for name, fit in self.fits.items():
            arrays |= {f"{name}_matrix": fit.matrix, f"{name}_basis": fit.basis}
        return Snapshot({"columns": columns, "fits": fits}, arrays)

    @classmethod
    def restored(cls, saved: Record, arrays: Arrays) -> "Memory":
        memory = cls(pending=Pending(_decoded(arrays["pending_users"]), arrays["pending_arms"]))
        if saved["columns"]:
            width, names = saved["columns"]
            memory.columns, memory.pulls = Columns(width, names and tuple(names)), PullLog(width)
            pulls = FeatureLog(arrays["arms"], arrays["features"], arrays["rewards"])
            memory.pulls.append(_decoded(arrays["users"]), pulls, arrays["forced"])
        for name, (penalty, rows) in saved["fits"].items():
            matrix, basis = arrays[f"{name}_matrix"], arrays[f"{name}_basis"]
            memory.fits[name] = BaseFit(matrix, basis, penalty, rows)
        return memory


def _encoded(users: pd.Index) -> np.ndarray:
    """JSON bytes, which keep the id 7 apart from the id "7"."""
    return np.frombuffer(json.dumps(users.tolist(), default=int).encode(), np.uint8)


def _decoded(data: np.ndarray) -> pd.Index:
    return as_ids(json.loads(data.tobytes()), "user")
