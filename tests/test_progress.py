import re

import pytest
from tqdm import tqdm

import bayes_collab as bc
from bayes_collab import progress
from tests.storage.programme import USERS, calls, quick_thompson


def work():
    with progress.stage("planning", 4, "user") as bar:
        for _ in range(4):
            bar.update()


def test_a_log_gets_whole_lines_with_the_time_left_and_no_bar(monkeypatch, capsys):
    monkeypatch.setattr(progress, "SECONDS_A_LINE", 0)
    with progress.shown(as_bars=False):
        work()
    out, err = capsys.readouterr()
    assert not out
    assert re.search(r"^planning: 50% done, \d\d:\d\d left$", err, re.MULTILINE)
    assert "\r" not in err
    work()
    assert capsys.readouterr() == ("", "")


def test_a_fit_that_is_extended_has_one_bar_that_never_goes_back(monkeypatch):
    counts, update = [], tqdm.update

    def counting(bar, done=1):
        update(bar, done)
        counts.append((getattr(bar, "desc", None), bar.n))

    monkeypatch.setattr(tqdm, "update", counting)
    gate = bc.Gate(ess=10**6, extensions=1, on_fail="warn")
    with pytest.warns(bc.Notice):
        policy = quick_thompson(gate=gate, progress=True)
        policy.update(calls(1))
        policy.choose(USERS)
    drawn = [count for name, count in counts if name == "sampling"]
    assert {name for name, _ in counts} == {"sampling", "choosing"}
    assert drawn == sorted(drawn) and drawn[-1] > 2 * (10 + 8)
