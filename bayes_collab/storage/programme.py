"""What the weekly job keeps beside a policy: its rounds, plans and rosters."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayes_collab.data.arrays import as_text_array
from bayes_collab.data.ids import TEXT, located
from bayes_collab.data.parquet import opened
from bayes_collab.history import CallHistory
from bayes_collab.history.do_not_call import DoNotCall
from bayes_collab.io.diallers import e164
from bayes_collab.io.roster_details import phone_column
from bayes_collab.policies.savable import Snapshot
from bayes_collab.progress import stage
from bayes_collab.storage.folder import Commit, Files, Record
from bayes_collab.storage.history_files import as_parquet, from_parquet, users_in, without_users

POSTERIOR = "posterior/"  # before the names of its files


@dataclass
class Programme:
    """What is kept beside a policy. Whatever is put in `tables` or `files` joins the next commit.

    Attributes:
        reading: The options for reading logs that are remembered.
        seed: The last seed that the weekly job was given.
        rounds: A JSON record for each plan made, oldest first. Round n's plan is `plan(n)`.
        checkpoint: The policy before the latest round, while that round can be made again.
        tables: Parquet files with a text column `user`, from which forgotten users are erased.
        files: Any other files, such as a posterior. All are deleted when anyone is forgotten.
        erased: The do-not-call list that those have been cleared of.
        commit: The latest that was read or written. `commit_ids` names all of them.
        position: Where the policy stood then, if it is used from Python.
    """

    reading: Record = field(default_factory=dict)
    seed: int | None = None
    rounds: list[Record] = field(default_factory=list)
    checkpoint: Snapshot | None = None
    tables: Files = field(default_factory=dict)
    files: Files = field(default_factory=dict)
    erased: DoNotCall = field(default_factory=DoNotCall)
    commit: Commit | None = None
    commit_ids: set[str] = field(default_factory=set)
    position: list[object] | None = None

    @property
    def latest(self) -> Record:
        """The latest round's record, which is empty before the first."""
        return self.rounds[-1] if self.rounds else {}

    def erase_forgotten(self, history: CallHistory) -> None:
        """Take the people on the history's do-not-call list out of everything here."""
        before, self.erased = self.erased.hashes[:, 0], history.do_not_call
        if np.isin(self.erased.hashes[:, 0], before, kind="sort").all():
            return
        handed = []
        with stage("erasing from plans", len(self.tables), "file") as bar:
            for name, content in self.tables.items():
                users = users_in(content)
                if (is_erased := history.is_barred(users)).any():
                    erased = as_text_array(users[is_erased])
                    self.tables[name] = without_users(content, erased)
                    if name.startswith("handed-"):
                        calls = from_parquet(content, ["user", "number", "at"])
                        handed.append(calls.filter(pc.is_in(calls["user"], erased)).to_pandas())
                bar.update()
        self._keep_unclaimed(handed, history.rules.country_code)
        self.files = {}

    def _keep_unclaimed(self, erased: list[pd.DataFrame], country_code: int | None) -> None:
        """Keep when these calls were handed over, if on the phone of someone who stays.

        A result that names the number would otherwise be taken for that person's. The table
        `unclaimed` has only `at`, and the number as its `user`.
        """
        parts = [each.assign(user=each["number"])[["user", "at"]] for each in erased]
        parts += [] if (earlier := self.table("unclaimed")) is None else [earlier]
        self.set_table("unclaimed", None)
        if parts and (carried := self.carried()) is not None and (name := phone_column(carried)):
            calls = pd.concat(parts).dropna().astype({"user": TEXT})
            phones = pd.Index(e164(carried[name], country_code).dropna().unique())
            calls = calls[located(phones, pd.Index(calls["user"])) >= 0]
            self.set_table("unclaimed", calls if len(calls) else None)

    def drop_chains(self) -> None:
        """So that the latest round, if it is made again, starts its chains afresh."""
        self.checkpoint = self.checkpoint and self.checkpoint._replace(arrays={})

    def table(self, name: str) -> pd.DataFrame | None:
        if (content := self.tables.get(f"{name}.parquet")) is None:
            return None
        return from_parquet(content).to_pandas().astype({"user": TEXT})

    def set_table(self, name: str, frame: pd.DataFrame | None) -> None:
        """Keep a frame that has a column `user`, or with None stop keeping it."""
        self.tables.pop(f"{name}.parquet", None)
        if frame is not None:
            table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
            self.tables[f"{name}.parquet"] = as_parquet(table)

    def carried(self) -> pd.DataFrame | None:
        """The roster's columns that the latest plan's file repeats, indexed by user."""
        table = self.table("carried")
        return None if table is None else table.set_index("user")

    def drop_posterior(self) -> None:
        self.files = {k: v for k, v in self.files.items() if not k.startswith(POSTERIOR)}

    def plan(self, number: int) -> pd.DataFrame | None:
        """The plan of a round, counted from 1."""
        return self.table(f"plan-{number}")

    def planned_calls(self, number: int, more: Sequence[str] = ()) -> pd.DataFrame | None:
        """Its `attempt`, any `arm`, `date` and `group`, and `more`. Text is kept as categories."""
        if (content := self.tables.get(f"plan-{number}.parquet")) is None:
            return None
        with opened(content, [*(coded := ["arm", "date", "group"]), "time", "source"]) as file:
            held = [name for name in ("attempt", *coded, *more) if name in file.schema_arrow.names]
            return file.read(held).to_pandas()

    def planned_users(self, number: int) -> pd.Index:
        """The users of a round's plan, in order."""
        with opened(self.tables[f"plan-{number}.parquet"]) as file:
            parts = [
                rows["user"].filter(pc.equal(rows["attempt"], 1))
                for rows in file.iter_batches(2**20, columns=["user", "attempt"])
            ]
            users = pa.chunked_array(parts, file.schema_arrow.field("user").type)
        return pd.Index(users.combine_chunks().to_pandas().astype(TEXT))
