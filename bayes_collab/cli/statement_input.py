"""Statements for `elicit`, from its flags and from a TOML file."""

import dataclasses
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal, TypeVar

from bayes_collab.cli.config_file import read_toml
from bayes_collab.cli.options import Keywords, split
from bayes_collab.data.ids import Id, as_ids
from bayes_collab.elicitation.statements import Effect, HardToReach, PickUp, Routine, Statement
from bayes_collab.errors import InputError, naming
from bayes_collab.inference.settings import require_known
from bayes_collab.io.roster import read_roster

T = TypeVar("T")

_TABLES: dict[str, type[Statement | Effect]] = {
    "pickup": PickUp,
    "hard_to_reach": HardToReach,
    "routine": Routine,
    "effect": Effect,
}


def from_flags(
    pickup: Iterable[str],
    person: Iterable[str],
    sure: str,
    hard_to_reach: Iterable[str],
    routine: Iterable[str],
    effect: Iterable[str],
) -> list[Statement | Effect]:
    (chance,) = _parsed("--sure", [sure], _chance)

    def interval(text: str, of: Literal["population", "person"]) -> PickUp:
        arms, ends = _split(text)
        low, dots, high = ends.partition("..")
        if not dots:
            raise InputError("write an interval as 30%..60%")
        return PickUp(arms, low=_chance(low), high=_chance(high), sure=chance, of=of)

    def habit(text: str) -> Routine:
        arms, share = _split(text)
        if arms is None:
            raise InputError("name the routine's arms, as in morning=30%")
        return Routine(arms, share=_chance(share))

    def change(text: str) -> Effect:
        term, _, ends = text.rpartition("=")
        if not term or ".." not in ends:
            raise InputError("write a term and an interval, as in C(agent)=-5%..5%")
        low, high = (
            -_chance(end.strip()[1:]) if end.strip().startswith("-") else _chance(end)
            for end in ends.split("..", 1)
        )
        return Effect(term.strip(), low=low, high=high, sure=chance)

    return [
        *_parsed("--effect", effect, change),
        *_parsed("--pickup", pickup, lambda text: interval(text, "population")),
        *_parsed("--person", person, lambda text: interval(text, "person")),
        *_parsed("--hard-to-reach", hard_to_reach, lambda text: HardToReach(_chance(text))),
        *_parsed("--routine", routine, habit),
    ]


def from_file(path: Path) -> tuple[list[str] | None, list[Statement | Effect]]:
    """The file's arms, if it lists them, and its statements. Ids are text, as in a log."""
    document = read_toml(path)
    with naming(path):
        require_known(document, ("arms", *_TABLES))
        arms = _as_text(document.pop("arms"), "arm") if "arms" in document else None
        return arms, [
            _statement(name, number, table, path.parent)
            for name, tables in document.items()
            for number, table in enumerate(tables if isinstance(tables, list) else [tables], 1)
        ]


def _statement(name: str, number: int, table: object, folder: Path) -> Statement | Effect:
    if not isinstance(table, dict):
        raise InputError(f"{name} must be a table, headed [[{name}]], not {table!r}")
    fields = dataclasses.fields(_TABLES[name])
    with naming(f"[[{name}]] number {number}"):
        require_known(table, [field.name for field in fields])
        for field in fields:
            if field.default is dataclasses.MISSING and field.name not in table:
                raise InputError(f"{field.name} is missing")
        if isinstance(table.get("users"), str):
            table["users"] = read_roster(folder / table["users"]).tolist()
        ids: Keywords = {
            key: _as_text(table[key], key[:-1]) for key in ("arms", "users") if key in table
        }
        return _TABLES[name](**table | ids)


def _as_text(ids: Id | list[Id], role: str) -> list[str]:
    return list(map(str, as_ids(ids if isinstance(ids, list) else [ids], role)))


def _parsed(flag: str, texts: Iterable[str], parse: Callable[[str], T]) -> list[T]:
    results = []
    for text in texts:
        with naming(f"{flag} {text}"):
            results.append(parse(text))
    return results


def _split(text: str) -> tuple[list[str] | None, str]:
    arms, equals, rest = text.rpartition("=")
    return split([arms]) if equals else None, rest


def _chance(text: str) -> float:
    text = text.strip()
    try:
        value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        value = -1
    if not 0 <= value <= 1:
        raise InputError(f"{text!r} is not a chance, such as 30% or 0.3")
    return value
