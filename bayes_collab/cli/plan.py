"""`bayes-collab plan`: from call logs to the next calls."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bayes_collab.cli.calendar_options import calendar_options
from bayes_collab.cli.fit_options import fit_keywords, fit_options, model_files
from bayes_collab.cli.log_options import log_options
from bayes_collab.cli.main import GATE_FAILED
from bayes_collab.cli.options import FILE, FOLDER, Keywords, SectionedCommand, column_names, split
from bayes_collab.cli.outputs import (
    PAGE_SUFFIXES,
    TABLE_SUFFIXES,
    require_free_names,
    require_output,
    require_plan_or_nothing,
)
from bayes_collab.cli.unattended import Result, shows_bars, unattended
from bayes_collab.errors import InputError, having, require_whole
from bayes_collab.policies.registry import POLICIES

if TYPE_CHECKING:
    from bayes_collab.samplers.joining import ProcessGroup
    from bayes_collab.storage.state import SavedState

_GROUP_OPTIONS = ("coordinator", "processes", "process_id", "listen", "own_users")
_SECTIONS = {
    "Start here": "state out report reading_timezone attempts roster",
    "Days, times and limits": "calendar_* allowed capacity no_limits dry_run",
    "People": "forget* readmit absent_weeks",
    "Slots": "arms add_arm retire_arm reading_slot_edges reading_*weekend",
    "The dialler's file": "carry user_header",
    "Running a pilot": "control* by",
    "Reading exports": "reading_* no_overlap accept_unusual",
    "The model and its fit": "covariates kind exploration fitting_*",
    "Several machines": " ".join([*_GROUP_OPTIONS, "pool"]),
    "Running unattended": "*",
}


@click.command(cls=SectionedCommand, sections=_SECTIONS)
@click.argument("logs", nargs=-1, metavar="[LOG]...")
@click.option(
    "--out",
    type=FILE,
    help="CSV or Parquet. By default plan.csv or, with no LOG, the file of the state's last plan.",
)
@click.option("--dry-run", is_flag=True, help="Print the summary, and write no file or state.")
@click.option("--report", type=FILE, help="Also write the diagnostic report, as HTML.")
@click.option(
    "--state",
    type=FOLDER,
    help="Carry on from this folder, and save to it. It remembers calls, arms and settings.",
)
@click.option(
    "--attempts", type=int, help="Calls to plan for each user, from 1 (the default) to 9."
)
@click.option("--roster", type=FILE, help="Whom to plan for. By default, everyone with a history.")
@click.option(
    "--covariates",
    metavar="COLUMN[:category],...|none",
    help="The roster's columns that the model learns from. A state remembers them.",
)
@click.option("--allowed", type=FILE, help="The slots in which each user may be called.")
@click.option(
    "--capacity",
    multiple=True,
    metavar="N|ARM=N|FILE",
    help="The most users that a slot takes per attempt. May be repeated.",
)
@calendar_options
@click.option(
    "--carry", multiple=True, metavar="COLUMN", help="Copy a roster's column to the plan."
)
@click.option(
    "--user-header", metavar="NAME", help="What the plan's file calls its column of users."
)
@click.option(
    "--absent-weeks",
    type=int,
    help="With no roster, leave out whoever has had no call for so many weeks: 8, or 0 for never.",
)
@click.option(
    "--control",
    type=float,
    metavar="SHARE",
    help="Keep this share of people, such as 0.2, in a random control group. 0 ends the pilot.",
)
@click.option(
    "--control-slots",
    multiple=True,
    metavar="A,B,...|random",
    help="The control group's slot at each attempt. Repeat it for a rota of weeks.",
)
@click.option(
    "--by",
    multiple=True,
    metavar="COLUMN",
    help="A roster's column to balance the groups over, and to find outages and show reach by.",
)
@click.option(
    "--no-limits",
    is_flag=True,
    help="Drop the last plan's attempts, roster, calendar and other limits.",
)
@click.option(
    "--arms", metavar="A,B,...", help="The slots to offer. By default, those of the logs."
)
@click.option("--add-arm", multiple=True, metavar="ARM", help="Offer a new or retired slot.")
@click.option("--retire-arm", multiple=True, metavar="ARM", help="Stop offering a slot.")
@click.option(
    "--forget", multiple=True, metavar="USER", help="Erase a user, and never plan for them."
)
@click.option("--forget-list", type=FILE, help="The same, for a roster of users.")
@click.option("--readmit", multiple=True, metavar="USER", help="Let a forgotten user back in.")
@click.option(
    "--no-overlap", is_flag=True, help="Count undated rows that only look like earlier ones."
)
@click.option(
    "--accept-unusual", is_flag=True, help="Take an export that is very unlike the earlier ones."
)
@click.option(
    "--policy",
    "kind",
    type=click.Choice([name for name, entry in POLICIES.items() if entry.savable]),
    help="Thompson sampling (the default), or REAL-Bandit.",
)
@click.option(
    "--exploration",
    metavar="directed|NUMBER",
    help="By default directed. 1 is textbook Thompson sampling, and 0 is greedy.",
)
@click.option("--coordinator", metavar="HOST:PORT", help="Process 0's address.")
@click.option("--processes", type=int, help="How many there are.")
@click.option("--process-id", type=int, help="Which this is, from 0.")
@click.option("--listen", metavar="HOST", help="This machine's own address.")
@click.option(
    "--own-users",
    is_flag=True,
    help="Each machine has its own users, logs, state, limits and plan.",
)
@click.option(
    "--pool",
    multiple=True,
    type=click.Choice(["budget", "lines"]),
    help="Add up the machines' limits, and spend them where they do most good.",
)
@fit_options
@log_options
@unattended
def plan(
    fitting: Keywords,
    kind: str | None,
    exploration: str | None,
    arms: str | None,
    covariates: str | None,
    add_arm: tuple[str, ...],
    retire_arm: tuple[str, ...],
    **options: Any,
) -> Result:
    """Plan the next calls from call logs.

    Exits with 2 on bad input, having changed nothing. Exits with 3 if the convergence gate failed;
    by default the plan is then still written, from a simpler rule.

    \b
    bayes-collab plan week1.csv --state state --attempts 3 --report report.html
    """
    files = (options[name] for name in ("roster", "allowed", "forget_list"))
    inputs = [*options["logs"], *options["capacity"], *model_files(fitting), *filter(None, files)]
    inputs += options["calendar"].get("lines", [])
    require_output(options["out"], TABLE_SUFFIXES, inputs)
    options |= {name: column_names(options[name]) for name in ("carry", "by")}
    require_free_names([*options["carry"], *({options["user_header"]} - {None, "user"})])
    require_output(options["report"], PAGE_SUFFIXES, inputs)

    from bayes_collab.workflow import weekly
    from bayes_collab.workflow.job import ArmChanges, Job
    from bayes_collab.workflow.machines import Machines
    from bayes_collab.workflow.summary import facts, summary

    clock = weekly.Stopwatch()
    machines = Machines(_process_group({name: options.pop(name) for name in _GROUP_OPTIONS}))
    if options["pool"] and not machines.group:
        raise InputError("--pool needs --own-users, on several machines")
    listed = None if arms is None else split([arms])
    names = None if covariates is None else _covariates(covariates)
    flags = fitting if exploration is None else fitting | {"exploration": exploration}
    with machines.joined(), weekly.opened(options["state"]) as saved:
        rounds = saved.programme.rounds if saved else []
        latest, kind = rounds[-1] if rounds else {}, _kind(kind, saved)
        if options["out"] is None:
            options["out"] = Path("plan.csv")
            if "out" in latest and not options["logs"]:
                options["out"] = (options["state"] / latest["out"]).resolve()
            require_output(options["out"], TABLE_SUFFIXES, inputs)
        if POLICIES[kind].samples:
            settings = _sampling_settings(flags, saved.policy.settings() if saved else {})
            settings["progress"] = shows_bars()
            if machines.group:
                settings["peers"] = machines.group.peers
        else:
            if names and (options["control"] or latest.get("pilot")):  # only the groups use them
                options["by"], names = list(dict.fromkeys([*options["by"], *names])), None
            needing = {
                "report": options["report"],
                "coordinator": machines.group,
                "covariates": names,
            }
            settings = _plain_settings(kind, flags | {k: v for k, v in needing.items() if v})
        job = Job(
            kind=kind,
            settings=settings,
            seed=fitting.get("seed", None if saved else 0),
            arms=ArmChanges(listed, add_arm, retire_arm),
            covariates=names,
            **options,
        )
        require_plan_or_nothing(
            options["out"],
            [options["user_header"], *(each.get("user_header") for each in rounds)],
            [*options["carry"], *(name for each in rounds for name in each.get("carried", []))],
            options["state"] if not saved else None,
        )
        clock.lap("load")
        week = weekly.run(job, saved, machines, clock)
    with having("Nothing was changed" if job.dry_run else "The plan was written"):
        return Result(summary(week), facts(week), status=0 if week.passed else GATE_FAILED)


def _kind(given: str | None, saved: "SavedState | None") -> str:
    if saved and given not in (None, saved.policy.kind):
        raise InputError(
            f"the saved policy is {saved.policy.kind}, not {given}. "
            f"Give {given} a folder of its own"
        )
    return saved.policy.kind if saved else given or "thompson"


def _covariates(text: str) -> dict[str, bool]:
    names = [] if text.strip() in ("", "none") else column_names((text,))
    return {name.removesuffix(":category"): name.endswith(":category") for name in names}


def _process_group(given: Keywords) -> "ProcessGroup | None":
    if all(value is None or value is False for value in given.values()):
        return None
    if not given.pop("own_users") or None in (
        given["coordinator"],
        given["processes"],
        given["process_id"],
    ):
        raise InputError(
            "several machines need all of --own-users, --coordinator, --processes and "
            "--process-id. Give each the logs and state of its own users"
        )
    from bayes_collab.samplers.joining import ProcessGroup

    return ProcessGroup(**given)


def _plain_settings(kind: str, flags: Keywords) -> Keywords:
    """The keywords of a policy that samples no posterior."""
    if idle := [name for name in flags if name not in ("rank", "seed")]:
        raise InputError(f"--{idle[0].replace('_', '-')} does not apply to --policy {kind}")
    require_whole("--rank", flags.get("rank", 1), 1)
    return {name: value for name, value in flags.items() if name != "seed"}


def _sampling_settings(flags: Keywords, saved: Keywords) -> Keywords:
    """The policy's keywords: the flags, over the saved settings."""
    from bayes_collab.policies.thompson import checked_exploration

    keywords = fit_keywords(flags, saved)
    del keywords["seed"]
    if (exploration := flags.get("exploration")) is not None:
        with suppress(ValueError):
            exploration = float(exploration)
        keywords["exploration"] = checked_exploration(exploration)
    return keywords
