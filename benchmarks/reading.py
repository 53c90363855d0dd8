"""CPU seconds and peak memory of reading synthetic logs, each case in a process of its own.

python -m benchmarks.reading FOLDER [--only iso arm ...] [--package CHECKOUT]

FOLDER takes the logs, under 1 GB. CHECKOUT is another version's source, to time in its place.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb

CALLS = """SELECT i, '+9198' || (10000000 + hash(i) % {users})::VARCHAR AS user,
    TIMESTAMP '2026-03-01' + to_days((i // 100000)::INT)
        + to_seconds((28800 + hash(i + 7) % 43200)::INT) AS time,
    ['completed', 'busy', 'no-answer'][1 + (hash(i + 3) % 3)::INT] AS status
    FROM range({start}, {stop}) numbers(i)"""
DATED = "user, time, status"
UNDATED = "user, 'slot-' || (hash(i + 5) % 14) AS arm, (status = 'busy')::TINYINT AS reward"
TWILIO = """'CA' || md5(i::VARCHAR) AS sid, '+1555' AS "from", user AS "to", status,
    strftime(time, '%a, %d %b %Y %H:%M:%S +0530') AS start_time, 'outbound-api' AS direction"""
LOGS = {  # the columns, the users, and the first and last call
    "iso.csv": (DATED, 300_000, 0, 3_000_000),
    "arm.csv": (UNDATED, 300_000, 0, 3_000_000),
    "twilio.csv": (TWILIO, 300_000, 0, 1_500_000),
    "iso.parquet": (DATED, 300_000, 0, 3_000_000),
    "first.csv": (DATED, 300_000, 0, 500_000),
    "second.csv": (DATED, 300_000, 500_000, 1_000_000),
    "history.parquet": (UNDATED, 1_000_000, 0, 10_000_000),
    "week.parquet": (UNDATED, 1_000_000, 10_000_000, 11_000_000),
}
PLAN = "main('plan {} --policy real --state state --out plan.csv'.split())"
CASES = {
    "iso": "read_log('iso.csv')",
    "arm": "read_log('arm.csv')",
    "twilio": "read_log('twilio.csv')",
    "parquet": "read_log('iso.parquet')",
    "two": "read_log(['first.csv', 'second.csv'])",
    "history": PLAN.format("history.parquet"),
    "week": PLAN.format("week.parquet"),  # onto the state that `history` leaves
}
TIMER = """
import resource, sys, time
from bayes_collab import read_log
from bayes_collab.cli.main import main
read_log('small.csv')  # so that imports are not timed
start = time.process_time()
try:
    {code}
finally:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f'{name}: {{time.process_time() - start:.2f}} s, {{peak:.2f}} GiB', file=sys.stderr)
"""


def write_log(path: Path, columns: str, users: int, start: int, stop: int) -> None:
    calls = CALLS.format(users=users, start=start, stop=stop)
    duckdb.execute(f"COPY (SELECT {columns} FROM ({calls})) TO ?", [str(path)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--package", type=Path, default=Path(__file__).parents[1])
    options = parser.parse_args()
    folder = options.folder
    environment = os.environ | {"PYTHONPATH": str(options.package.resolve())}
    folder.mkdir(parents=True, exist_ok=True)
    write_log(folder / "small.csv", DATED, 10, 0, 10)
    for name in options.only:
        for log, contents in LOGS.items():
            if log in CASES[name] and not (folder / log).exists():
                write_log(folder / log, *contents)
        if name == "history":
            shutil.rmtree(folder / "state", ignore_errors=True)
            (folder / "plan.csv").unlink(missing_ok=True)
        program = [sys.executable, "-c", TIMER.format(code=CASES[name], name=name)]
        subprocess.run(program, cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True)


if __name__ == "__main__":
    main()
