"""What the regressions see of a log. No sampler is involved."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bayes_collab as bc
from bayes_collab.data.counts import Counts
from bayes_collab.data.observations import Observations
from bayes_collab.data.ordered import DAY, WEEK, OrderedCalls
from bayes_collab.inference import sample_prior
from bayes_collab.models.calls.design import each_turn
from bayes_collab.models.calls.people import People
from bayes_collab.models.calls.summary import Result
from bayes_collab.models.calls.timing import Timing, clocked, timed_calls
from tests.models.calls.logs import programme

MODEL = bc.CallRegression()


def seen(log, goal="pickup"):
    counts = Counts.of(log)
    calls = OrderedCalls.of_log(log, counts.users, counts.arms)
    return MODEL.prepared(replace(Observations.of(counts, goal), ordered=calls))


def predictors(observations, site="answer"):
    """A row a call, by user and in order."""
    shape, timing = MODEL.for_observations(observations).shape, Timing(*observations.timing)
    calls = timed_calls(observations, timing)
    rows = np.empty((len(calls), len(shape.labels(site))))
    for places, terms in each_turn(observations, calls, shape, timing):
        rows[places] = shape.predictors(site, terms)[:, 0].T
    return pd.DataFrame(rows, columns=shape.labels(site))


@pytest.mark.parametrize("form", ["time", "date", "attempt"])
@pytest.mark.parametrize("site", ["answer", "engagement"])
def test_a_calls_predictors_know_nothing_of_it_or_of_later_calls(form, site):
    log = programme(30, 4)[0].sort_values(["user", "time"], ignore_index=True)
    log["engaged"] = log["reward"] * (log.index % 3 > 0)
    week = log["time"].dt.isocalendar().week
    if form == "date":
        log["time"] = log["time"].dt.normalize()
    elif form == "attempt":
        log = log.drop(columns="time").assign(attempt=log.groupby(["user", week]).cumcount() + 1)
    turn = log.groupby("user").cumcount()
    is_last = turn == np.minimum(turn.groupby(log["user"]).transform("max"), 7)
    cut = log[is_last[::-1].groupby(log["user"]).cummax()[::-1]].copy()
    cut.loc[is_last, ["reward", "engaged"]] = 1 - cut.loc[is_last, ["reward", "reward"]].to_numpy()
    cut.loc[is_last, "unreachable"] = 0
    whole = seen(log, "engagement")
    changed = replace(seen(cut, "engagement"), timing=whole.timing)
    found, wanted = predictors(changed, site), predictors(whole, site).loc[cut.index]
    np.testing.assert_allclose(found, wanted, atol=1e-5)
    assert (wanted.std() > 0).mean() > 0.5


def test_a_summary_has_the_values_worked_out_by_hand():
    times = ["2026-03-02 09:00", "2026-03-02 12:00", "2026-03-08 09:00"]
    log = pd.DataFrame({"user": 1, "arm": ["a", "b", "b"], "reward": [0, 1, 0], "time": times})
    first, retry, later = (row for _, row in predictors(seen(log)).iterrows())
    assert set(first.index[first.abs() > 1e-6].str.rsplit(n=1).str[0]) == {
        "slot",
        "weekday",
        "drift",
        "drift x slot",
    }
    assert retry["today 1"] == pytest.approx(-np.log1p(2 * np.exp(-1)))
    assert retry["run of misses 0"] == pytest.approx(np.log(2))
    assert retry["own misses 2"] == later["today 2"] == 0  # today's calls count from tomorrow
    assert later["own answers 0"] == pytest.approx(np.log1p(np.exp(-6 / 4)))
    assert later["own answers 2"] == pytest.approx(np.log(2))


def test_the_very_first_of_many_calls_still_counts():
    times = pd.Timestamp("2025-01-06 09:00") + pd.to_timedelta(range(300), "D")
    log = pd.DataFrame({"user": 1, "arm": "a", "reward": [1] + [0] * 299, "time": times})
    assert predictors(seen(log))["own answers 2"].iloc[-1] == pytest.approx(np.log(2))


def test_summaries_at_the_end_are_those_of_adding_each_call_in_turn():
    log = programme(40, 5)[0]
    observations = seen(log.assign(engaged=log["reward"] * (log.index % 2)), "engagement")
    timing = Timing(*observations.timing)
    for row in (30, 2, 11):
        own = observations.for_users(observations.users[[row]])
        alone = People.before(own, calls := timed_calls(own, timing))
        for place in np.arange(len(calls))[:, None]:
            alone.wait(calls.minute[place])
            alone.call(calls.arm[place], Result.of(calls.outcome[place]))
        together = People.after(observations, timing).take(np.array([row]))
        for ours, theirs in zip(together.arrays(), alone.arrays(), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6)


def test_undated_rounds_are_a_week_apart_and_come_before_the_dated_ones():
    minutes = [-1, -2, -1, 100 * WEEK, 100 * WEEK, 100 * WEEK + DAY + 600]
    calls = OrderedCalls.of([0] * 6, [0] * 6, minutes, [0, 1, 0, 0, 0, 1], users=1)
    found = clocked(calls, 100 * WEEK).minute - 100 * WEEK
    assert found.tolist() == [480 - 2 * WEEK, 600 - 2 * WEEK, 480 - WEEK, 480, 600, DAY + 600]


@pytest.mark.parametrize("form", ["time", "date", "attempt"])
def test_a_log_listed_newest_first_is_read_in_the_same_order(form):
    log = programme(20, 3)[0].sort_values(["user", "time"], ignore_index=True)
    if form == "date":
        log["time"] = log["time"].dt.normalize()
    elif form == "attempt":
        attempt = log.groupby(["user", log.pop("time").dt.isocalendar().week]).cumcount()
        log["attempt"] = attempt
    counts = Counts.of(log)
    found = [OrderedCalls.of_log(x, counts.users, counts.arms) for x in (log, log[::-1])]
    assert (
        found[0].arm.tolist()
        == found[1].arm.tolist()
        == counts.arms.get_indexer(log["arm"]).tolist()
    )


def test_a_stray_date_does_not_move_the_end_of_the_log():
    log = programme(50, 4)[0]
    stray = log[:1].assign(time=pd.Timestamp("2026-11-05 09:00"))
    assert seen(pd.concat([log, stray])).timing[1] == seen(log).timing[1]


def test_a_prior_holds_the_intervals_that_are_believed():
    beliefs = {
        "retry_after_an_hour": (0.1, 0.2),
        "retry_next_day": (0.3, 0.6),
        "unreachable_share": (0.6, 0.9),
    }
    model = bc.CallRegression(arm_logit={"am": -1.0}, arm_logit_sd=0.2, **beliefs)
    prior = sample_prior(["am", "pm"], model=model).fit
    for name, ends in beliefs.items():
        assert np.quantile(prior.scalars[name], [0.05, 0.95]) == pytest.approx(ends, abs=0.015)
    slot = prior.draws.shared["answer"][..., 0]
    assert (slot.mean(), slot.std()) == pytest.approx((-1, 0.2), abs=0.02)
    with pytest.raises(bc.InputError, match="a low and a high share"):
        bc.CallRegression(retry_next_day=(30, 60))


def test_the_weights_grow_in_line_with_the_slots():
    def weights(arms, rank):
        log = pd.DataFrame({"user": 0, "arm": range(arms), "reward": 1, "attempt": 1})
        return len(replace(MODEL, rank=rank).for_observations(seen(log)).labels()["answer"])

    assert weights(60, 8) - weights(20, 8) == 40
    assert weights(20, 8) > weights(20, 6)
    with pytest.raises(bc.InputError, match="up to 200 slots"):
        weights(201, 8)
