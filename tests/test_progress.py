import re

from bayes_collab import progress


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
