"""Policies that give and take their state as plain values, so that it can be saved."""

import os
from abc import abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa

from bayes_collab.history import CallHistory
from bayes_collab.policies.base import BasePolicy

if TYPE_CHECKING:
    from bayes_collab.inference.posterior.queries import Posterior

Record = dict[str, Any]  # JSON values
Arrays = dict[str, np.ndarray]


class Snapshot(NamedTuple):
    record: Record
    arrays: Arrays


class PackedPosterior(NamedTuple):
    """A state's files, and the user's own model if it needs one."""

    files: dict[str, pa.Buffer]
    model: Any = None


class SavablePolicy(BasePolicy):
    """`kind` is the policy's name in the registry and in saved states."""

    kind: ClassVar[str]
    programme: Any = None  # the rest of the state that it was loaded or saved with, for storage
    _posterior: "Posterior | PackedPosterior | None" = None

    @property
    def posterior(self) -> "Posterior | None":
        """That of the latest choice. A saved one is read when it is first asked for."""
        if isinstance(self._posterior, PackedPosterior):
            from bayes_collab.storage.state import unpacked_posterior

            self._posterior = unpacked_posterior(self._posterior)
        return self._posterior

    @posterior.setter
    def posterior(self, posterior: "Posterior | PackedPosterior | None") -> None:
        self._posterior = posterior

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write all that `bayes_collab.load` needs to carry on.

        Args:
            folder: The state's folder. It is refused if it holds another policy's state, or one
                that has changed since this policy was loaded or last saved.
            overwrite: Replace such a state all the same.
        """
        from bayes_collab.storage.state import save

        self.programme = save(self, folder, overwrite=overwrite)

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """The constructor's keywords, but for `seed` and `progress`."""

    @abstractmethod
    def reconfigure(self, **settings: Any) -> None:
        """Change some of the constructor's keywords, and keep all that still applies."""

    def snapshot(self) -> Snapshot:
        """Everything but the history."""
        own = self._snapshot()
        record = {
            "kind": self.kind,
            "retired": self._retired.tolist(),
            "random": self._rng.bit_generator.state,
            "policy": own.record,
        }
        return Snapshot(record, own.arrays)

    @classmethod
    def restored(cls, history: CallHistory, snapshot: Snapshot, *, model: Any = None) -> Self:
        """The reverse of `snapshot`. `model` is the user's own, since a snapshot holds no code."""
        record, arms = snapshot.record, history.counts.arms
        policy = cls(arms)
        policy._history, policy._rng.bit_generator.state = history, record["random"]
        policy._retired_arms = arms[np.array(record["retired"], bool).reshape(len(arms))]
        policy._restore(Snapshot(record["policy"], snapshot.arrays), model)
        return policy

    def checkpoint(self) -> Snapshot:
        """What a choice uses up. Take it before one, so that `rewind` can make it again."""
        return Snapshot({"random": self._rng.bit_generator.state}, {})

    def rewind(self, checkpoint: Snapshot) -> None:
        self._rng.bit_generator.state = checkpoint.record["random"]

    @abstractmethod
    def _snapshot(self) -> Snapshot: ...

    @abstractmethod
    def _restore(self, snapshot: Snapshot, model: Any) -> None: ...
