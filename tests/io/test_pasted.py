"""An export without call ids that is in one file more than once."""

import numpy as np
import pytest

from bayes_collab import InputError, read_log
from bayes_collab.history import CallHistory
from bayes_collab.io import pasted
from tests.history.exports import send

HEADER = "user,arm,time,reward"
TIMES = {"clock": "2020-12-07 09:{:02}", "date": "2020-12-07", "none": ""}
pytestmark = pytest.mark.filterwarnings("ignore::bayes_collab.Notice")


def rows(time, seed=0):
    rewards = np.random.default_rng(seed).integers(2, size=60)
    return [f"u{n},am,{TIMES[time].format(n)},{reward}" for n, reward in enumerate(rewards)]


@pytest.mark.parametrize("time", TIMES)
@pytest.mark.parametrize(
    "paste",
    [lambda x: x + x, lambda x: sorted(x + x), lambda x: [*x, HEADER, *x, HEADER, *x]],
    ids=["twice", "then sorted", "thrice with headers"],
)
def test_a_whole_copy_is_refused(write, time, paste):
    path = write("\n".join([HEADER, *paste(rows(time))]))
    with pytest.raises(InputError, match=r"line \d+: .*line 2\).*pasted in twice"):
        read_log(path)
    assert send(CallHistory([]), path, no_overlap=True).new >= 120


@pytest.mark.parametrize("time", ["clock", "date"])
def test_a_copy_of_a_part_is_refused(write, time):
    with pytest.raises(InputError, match=r"line 42: .*line 2\)"):
        read_log(write("\n".join([HEADER, *rows(time)[:40], *rows(time)])))


def test_a_large_file_is_judged_by_some_of_its_users(write, monkeypatch):
    monkeypatch.setattr(pasted, "_ROWS_READ", 50)
    with pytest.raises(InputError, match="pasted in twice"):
        read_log(write("\n".join([HEADER, *rows("clock") * 2])))


@pytest.mark.parametrize("time", TIMES)
def test_calls_that_are_merely_alike_all_count(write, time):
    again = rows(time)[::7] if time == "clock" else rows(time, seed=1)
    assert len(read_log(write("\n".join([HEADER, *rows(time), *again])))) == 60 + len(again)


def test_retries_of_every_miss_on_one_day_all_count(write):
    misses = [f"u{n},am,2020-12-07,0" for n in range(30)]
    assert len(read_log(write("\n".join([HEADER, *misses, *misses])))) == 60
