"""Model files: a model with its priors, a sampler and a gate, as TOML."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from bayes_collab.errors import InputError, naming, require_whole
from bayes_collab.inference.gate import Gate
from bayes_collab.inference.settings import SECTIONS, Table, from_table, require_known, to_table
from bayes_collab.io.atomic import replacing
from bayes_collab.models.protocol import Model
from bayes_collab.samplers.protocol import Sampler
from bayes_collab.storage.migrations.dated_model import upgraded

VERSION = 1
_ONE_VALUE_A_LINE = re.compile(r"\[\n((?: +[^\[\]{ ].*,\n)+) *\]")


def load_model(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a model file.

    Args:
        path: The file, or a folder that holds a model.toml.

    Returns:
        The `model`, `sampler` and `gate`, as keywords for `fit` or ThompsonSampling. A sampler or
        gate that the file leaves out is None, which means the default.

    Example:
        `post = bc.fit(log, **bc.load_model("model.toml"))`
    """
    file = Path(path, "model.toml") if Path(path).is_dir() else Path(path)
    try:
        with naming(file):
            return _built(upgraded(tomllib.loads(file.read_text(encoding="utf-8-sig"))))
    except OSError as error:
        raise InputError(f"cannot read the model file {file}: {error.strerror}") from None
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{file} is not valid TOML in UTF-8: {error}") from None


def save_model(
    path: str | os.PathLike[str],
    model: Model,
    *,
    sampler: Sampler | None = None,
    gate: Gate | None = None,
    comment: str | None = None,
) -> None:
    """Write a model file, with every setting spelt out.

    Args:
        path: The file to write. It is replaced whole or not at all.
        model: A registered model. A NumPyro function cannot be written, as the file holds no code.
        sampler: Left out of the file if None.
        gate: Left out of the file if None.
        comment: Text for the top of the file.

    Example:
        `bc.save_model("model.toml", bc.ClusterMixture(5), comment="Why five")`
    """
    document: Table = {"version": VERSION}
    for section, value in zip(SECTIONS, (model, sampler, gate), strict=True):
        if value is not None or section == "model":
            table = to_table(section, value)
            document[section] = {key: x for key, x in table.items() if x is not None}
    body = _ONE_VALUE_A_LINE.sub(_on_one_line, tomli_w.dumps(document))
    with replacing(path) as file:
        file.write((_commented(comment or "") + body).encode())


def _built(document: Table) -> dict[str, Any]:
    version = document.get("version", 1)
    require_whole("version", version, 1)
    if version > VERSION:
        raise InputError(
            f"version is {version}, and this release reads up to {VERSION}. Upgrade bayes-collab"
        )
    require_known(document, ("version", *SECTIONS))
    if "model" not in document:
        raise InputError("the [model] table is missing")
    return {
        section: from_table(section, document[section]) if section in document else None
        for section in SECTIONS
    }


def _on_one_line(array: re.Match[str]) -> str:
    """So that a matrix reads as a row a line."""
    values = (line.lstrip(" ").removesuffix(",") for line in array[1].split("\n")[:-1])
    return f"[{', '.join(values)}]"


def _commented(comment: str) -> str:
    # TOML allows no control character in a comment.
    lines = (re.sub(r"[\x00-\x1f\x7f]", " ", line) for line in comment.splitlines())
    return "".join(f"# {line}".rstrip() + "\n" for line in lines)
