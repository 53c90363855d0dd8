"""A folder of finished runs, each in a file named after a digest of everything that shaped it."""

import hashlib
import json
import os
import pickle
import re
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import NamedTuple

from bayes_collab.errors import InputError
from bayes_collab.io.atomic import replacing


class Measures(NamedTuple):
    """One run's results, as plain values that JSON can hold."""

    totals: list[tuple[str, str, float]]  # metric, group, value
    curves: list[tuple[str, int, float]]  # group, round, cumulative regret


def resumed(
    folder: str | os.PathLike[str] | None, label: str, settings: object, run: Callable[[], Measures]
) -> Measures:
    """The saved result for `settings`, or else that of `run`, which is then saved.

    `settings` should hold the fresh policy itself, so that its defaults count too. Each run has a
    file of its own, written atomically, so processes can share a folder.
    """
    if folder is None:
        return run()
    stem = re.sub(r"[^A-Za-z0-9=.-]+", "_", label)[:120].lstrip(".")
    path = Path(folder, f"{stem}-{_digest(label, settings)}.json")
    if path.exists():
        try:
            return Measures(**json.loads(path.read_bytes()))
        except (TypeError, ValueError):
            raise InputError(f"{path} is damaged. Delete it, and that run is made again") from None
    path.parent.mkdir(parents=True, exist_ok=True)
    measures = run()
    with replacing(path) as file:
        file.write(json.dumps(measures._asdict()).encode())
    return measures


def _digest(label: str, settings: object) -> str:
    digest = hashlib.sha256(version("bayes-collab").encode())
    try:
        _Describer(SimpleNamespace(write=digest.update)).dump(settings)
    except (TypeError, AttributeError, pickle.PicklingError) as error:
        raise InputError(
            f"{label} cannot be resumed, as its settings cannot be told apart from others' "
            f"({error}). Give the policy a __getstate__ that returns them"
        ) from None
    return digest.hexdigest()[:20]


class _Describer(pickle.Pickler):
    """Spells out functions, which pickle only names. The bytes are hashed, and never loaded."""

    def reducer_override(self, value: object) -> tuple:
        if isinstance(value, FunctionType):
            code, scope = value.__code__, value.__globals__
            constants = [scope.get(name) for name in code.co_names]
            constants = [found for found in constants if isinstance(found, int | float | str)]
            captured = [cell.cell_contents for cell in value.__closure__ or ()]
            return list, (), (code, value.__defaults__, value.__kwdefaults__, captured, constants)
        if isinstance(value, CodeType):
            return list, (), (value.co_qualname, value.co_code, value.co_consts, value.co_names)
        if isinstance(value, ModuleType):
            return str, (value.__name__,)
        if isinstance(value, type) and "<locals>" in value.__qualname__:
            return list, (), [item for item in vars(value).values() if callable(item)]
        return NotImplemented
