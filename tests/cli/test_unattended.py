import json
from pathlib import Path

import click
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from bayes_collab.cli.main import COMMANDS, main
from bayes_collab.cli.unattended import Result, shows_bars, tell, unattended
from bayes_collab.errors import InputError, Notice, notify


@click.group()
def tool():
    pass


@tool.command()
@click.option("--out", type=click.Path(path_type=Path))
@click.option("--attempts", default=1)
@click.option("--schedule")
@click.option("--status", "statuses", multiple=True)
@click.option("--split-weekend/--no-split-weekend", default=None)
@unattended
def plan(**options):
    tell("Working")
    notify("odd")
    notify("odd")
    table = pd.DataFrame({"gain": [np.float32(0.5), np.nan, np.inf]})
    return Result("Done", {"given": options, "table": table, "bars": shows_bars()}, status=3)


@tool.command()
@click.option("--out")
@click.option("--attempts", default=1)
@click.option("--by", multiple=True)
@unattended
def impact(**options):
    return Result("Done", {"given": options})


def given(tmp_path, text, *arguments):
    (tmp_path / "p.toml").write_text(text, encoding="utf-8-sig")
    arguments = [*arguments, "--json", "--config", str(tmp_path / "p.toml")]
    return json.loads(CliRunner().invoke(tool, arguments, catch_exceptions=False).stdout)["given"]


def test_json_is_one_strict_object_and_quiet_keeps_only_warnings():
    loud, quiet = (CliRunner().invoke(tool, ["plan", flag]) for flag in ("--json", "--quiet"))
    found = json.loads(loud.stdout)
    assert found["table"] == [{"gain": 0.5}, {"gain": None}, {"gain": None}]
    assert (found["command"], found["status"], found["warnings"]) == ("plan", 3, ["odd"])
    assert found["bars"] is False
    assert (loud.exit_code, loud.stderr) == (3, "Working\nWarning: odd.\n")
    assert (quiet.exit_code, quiet.stdout, quiet.stderr) == (3, "", "Warning: odd.\n")


def test_a_notice_is_an_ordinary_warning_outside_a_command():
    CliRunner().invoke(tool, ["plan"])
    with pytest.warns(Notice, match="odd"):
        notify("odd")


def test_a_file_holds_options_and_the_command_line_wins(tmp_path):
    text = """
        out = "plan.csv"
        attempts = 3
        schedule = [3, 2, 2]
        split_weekend = true
        status = { PM = "answered" }
        [impact]
        by = "district"
    """
    assert given(tmp_path, text, "plan", "--attempts", "5") == {
        "out": str(tmp_path / "plan.csv"),
        "attempts": 5,
        "schedule": "3,2,2",
        "split_weekend": True,
        "statuses": ["PM=answered"],
    }
    assert given(tmp_path, text, "impact") == {"out": None, "attempts": 3, "by": ["district"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("atempts = 3", "Did you mean 'attempts'"),
        ("[impact]\nschedule = 3", r"\[impact\]: 'schedule' is not an option"),
        ("attempts = true", "not true or false"),
        ("split-weekend = 'no'", "must be true or false"),
        ("attempts: 3", "not valid TOML"),
    ],
)
def test_a_bad_file_names_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        given(tmp_path, text, "plan")


def test_evaluate_gives_null_where_the_log_cannot_answer(tmp_path):
    (log := tmp_path / "log.csv").write_text("user,arm,reward\na,am,1\nb,pm,0\n")
    result = CliRunner().invoke(main, ["evaluate", str(log), "-p", "shrunk", "--json"])
    assert json.loads(result.stdout)["estimates"][0]["gain"] is None


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_can_run_unattended(name):
    text = CliRunner().invoke(main, [name, "--help"]).stdout
    assert all(flag in text for flag in ("--json", "--quiet", "--config"))
