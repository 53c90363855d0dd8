"""A list of calls to make now, in the layout that a dialler loads."""

import io
import os
import re
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayes_collab.data import phones
from bayes_collab.data.ids import TEXT
from bayes_collab.data.people import dial_form
from bayes_collab.io.cells import escaped, plain
from bayes_collab.io.plan_file import write_plan

_E164 = r"^\+[1-9]\d{6,14}$"
_BREAKS = r"[\p{Cc}\p{Zl}\p{Zp}\x{FFFE}\x{FFFF}]"
# VICIdial's standard layout, as admin_listloader_fourth_gen.php reads it.
_LEAD = """vendor_lead_code source_id list_id phone_code phone_number title first_name
    middle_initial last_name address1 address2 address3 city state province postal_code
    country_code gender date_of_birth alt_phone email security_phrase comments rank owner""".split()  # noqa: SIM905
_LEAD_FIELD = 40  # characters: the loader would take whatever passes 4,096 bytes for a new lead
_CALL_FILE_VALUE = 180  # bytes, for the same reason: pbx_spool.c has read lines of 256
_CALL_FILE = """Channel: Local/{}@bayes-collab-dial/n
Context: bayes-collab-message
Extension: s
Priority: 1
MaxRetries: 0
"""
_EPOCH = datetime(2000, 1, 1)


class Calls(NamedTuple):
    """Each of these has a row for each call."""

    plan: pd.DataFrame  # as a plan's file has it
    numbers: pd.Series  # in E.164
    carried: pd.DataFrame  # the roster's columns, but for the number
    delays: np.ndarray  # in minutes from now
    user_header: str
    list_id: int

    def take(self, rows: slice) -> "Calls":
        frames = (x.iloc[rows] for x in (self.plan, self.numbers, self.carried))
        return Calls(*frames, self.delays[rows], self.user_header, self.list_id)  # type: ignore[call-arg]


class Format(NamedTuple):
    write: Callable[[Calls, Path], None]
    suffixes: tuple[str, ...]  # none, if it writes a numbered file for each call into a folder
    rows_a_file: int = 2**31


def e164(numbers: pd.Series, country_code: int | None) -> pd.Series:
    """NaN for whatever is not a phone number, or lacks a calling code that is not known."""
    text = dial_form(numbers.fillna(""))
    digits = pc.replace_substring_regex(text, r"[\s()./-]", "")
    found = pc.if_else(pc.match_substring_regex(digits, _E164), digits, None)
    if country_code is not None and found.null_count:
        found = pc.coalesce(found, phones.international(digits, country_code))
    return pd.Series(pd.array(found, TEXT), numbers.index)


def _text(column: pd.Series | pd.Index) -> pa.Array:
    """On one line, and no formula."""
    cells = pa.array(column.astype(TEXT).fillna(""), pa.string())
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    return pc.replace_substring_regex(cells, _BREAKS, " ")


def _plan_columns(calls: Calls, path: Path) -> None:
    write_plan(calls.plan, path, user_header=calls.user_header)


def _exotel(calls: Calls, path: Path) -> None:
    carried = {name: _text(x).to_pandas() for name, x in calls.carried.items() if name != "number"}
    write_plan(pd.DataFrame({"user": calls.numbers.array, **carried}), path, user_header="number")


def _vicidial(calls: Calls, path: Path) -> None:
    """No header, and no quotes. The loader takes a .txt as it is, and converts a .csv."""
    code, national = phones.split_code(calls.numbers.str[1:].astype(np.int64).to_numpy())
    numbers = {"list_id": calls.list_id, "phone_code": code, "phone_number": national}
    given = {plain(str(name)): x for name, x in calls.carried.items()}
    given[plain("vendor_lead_code")] = calls.plan["user"]
    leads = pd.DataFrame(numbers).reindex(columns=_LEAD, fill_value="")
    for name in (name for name in _LEAD if plain(name) in given and name not in numbers):
        cells = pc.replace_substring_regex(_text(given[plain(name)]), r"""[|,\\"']""", " ")
        leads[name] = escaped(pc.utf8_slice_codeunits(cells, 0, _LEAD_FIELD)).to_pandas()
    separator = "," if path.suffix == ".csv" else "\t"
    leads.to_csv(path, sep=separator, header=False, index=False, lineterminator="\n")


def _rapidpro(calls: Calls, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.writer.excel import ExcelWriter

    book = Workbook(write_only=True)
    book.properties.created = book.properties.modified = _EPOCH
    sheet = book.create_sheet("Contacts")
    sheet.append(["URN:tel", *escaped(_text(calls.carried.columns)).to_pylist()])
    carried = (escaped(_text(column)).to_pylist() for _, column in calls.carried.items())
    for row in zip(calls.numbers, *carried, strict=True):
        sheet.append(row)
    ExcelWriter(book, ZipFile(written := io.BytesIO(), "w")).save()
    # Packed again without the time, so that the same calls give the same file.
    with ZipFile(written) as dated, ZipFile(path, "w") as undated:
        for name in dated.namelist():
            undated.writestr(ZipInfo(name), dated.read(name), ZIP_DEFLATED)


def _asterisk(calls: Calls, folder: Path) -> None:
    """Asterisk places a call at its file's time, and would otherwise place them all at once."""
    columns = [("user", calls.plan["user"]), *calls.carried.items()]
    names = [re.sub("[^A-Z0-9]", "_", str(name).upper())[:40] for name, _ in columns]
    rows = zip(calls.numbers, calls.delays, *(x.fillna("") for _, x in columns), strict=True)
    for part, (number, delay, *cells) in enumerate(rows):
        text = _CALL_FILE.format(number)
        for name, cell in zip(names, cells, strict=True):
            safe = re.sub(r"[^\w +.@-]", lambda x: "%" + x[0].encode().hex("%").upper(), cell)
            text += (
                f"Setvar: BC_{name}={safe.encode()[:_CALL_FILE_VALUE].decode(errors='ignore')}\n"
            )
        (path := folder / f"{part}.call").write_text(text, "utf-8")
        os.utime(path, (moment := time.time() + 60 * int(delay), moment))


FORMATS = {
    "csv": Format(_plan_columns, (".csv",)),
    "exotel": Format(_exotel, (".csv",), 100_000),
    "vicidial": Format(_vicidial, (".txt", ".tsv", ".csv")),
    "rapidpro": Format(_rapidpro, (".xlsx",), 25_000),
    "asterisk": Format(_asterisk, (), 1),
}
