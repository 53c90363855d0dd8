import base64
from dataclasses import replace
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from IPython.core.formatters import DisplayFormatter
from matplotlib import pyplot

import bayes_collab as bc
from bayes_collab import inference, reports
from bayes_collab.evaluation.pilots.design import Design
from bayes_collab.evaluation.pilots.impact import measure_impact
from bayes_collab.reports import plans
from tests.inference.fits import ARMS, LOG, TRUTH, USERS, calls, fit, rebuilt

PLAN = pd.DataFrame(
    {
        "user": USERS,
        "attempt": 1,
        "arm": pd.Index(ARMS)[TRUTH.argmax(axis=1)],
        "source": "posterior",
    }
)


@pytest.fixture
def written(tmp_path, monkeypatch):
    """The page alone: its plots are built but not rendered, which is most of the cost."""
    monkeypatch.setattr("bayes_collab.reports.html._image", lambda figure: "")

    def write(posterior, **options):
        posterior.report(tmp_path / "report.html", **options)
        return BeautifulSoup((tmp_path / "report.html").read_bytes(), "html.parser")

    return write


def sections(soup):
    return [section["id"] for section in soup("section")]


@pytest.mark.filterwarnings("error")
def test_the_whole_report_is_self_contained_and_labels_stay_text(tmp_path):
    posterior, settings = fit("hierarchical"), matplotlib.rcParams.copy()
    history = [fit(name).verdict for name in ("no data", "one chain", "cluster", "hierarchical")]
    posterior.report(tmp_path / "report.html", plan=PLAN, history=history)
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    soup = BeautifulSoup(html, "html.parser")
    assert sections(soup) == [
        "data",
        "convergence",
        "archetypes",
        "prior",
        "checks",
        "plan",
        "history",
    ]
    assert "1 of 3 earlier rounds failed" in soup.text
    assert not soup(["script", "link", "iframe"])
    assert "http:" not in html
    assert "https:" not in html
    assert {link["href"] for link in soup("a")} <= {f"#{name}" for name in sections(soup)}
    texts = set()
    for image in soup("img"):
        kind, content = image["src"].split(",")
        assert kind == "data:image/svg+xml;base64"
        texts |= set(ElementTree.fromstring(base64.b64decode(content)).itertext())
    assert set(ARMS[:3]) <= texts
    assert "person-" not in html + "".join(texts)
    assert not pyplot.get_fignums()
    assert matplotlib.rcParams.copy() == settings


@pytest.mark.parametrize(
    ("name", "headline", "expected"),
    [
        ("engagement", "suits the calls", "data convergence archetypes prior checks"),
        ("misfit", "too narrow", "data convergence archetypes prior checks"),
        ("one chain", "Do not trust", "data convergence archetypes prior checks"),
        ("not finite", "Do not trust", "data convergence"),
        ("no data", "no calls", "data prior"),
    ],
)
def test_it_opens_with_the_verdict(written, name, headline, expected):
    soup = written(fit(name))
    assert headline in soup.h1.text
    assert "What to do" in soup.header.text
    assert sections(soup) == expected.split()
    assert fit(name).verdict.passed or fit(name).verdict.reasons[0] in soup.header.text
    assert "nan" not in soup.body.text.split()


def test_it_says_when_the_calls_contradict_the_prior(written):
    assert "conflicts" not in written(fit("cluster")).header.text
    soup = written(fit("wrong prior"))
    assert "conflicts" in soup.header.text
    for part in (soup.header, soup.find(id="prior")):
        assert f"mean rate in arm {ARMS[0]} at about 15" in part.text


def test_a_plan_with_ids_of_another_type_is_forecast_for_the_same_people():
    table = replace(fit("cluster").fit.table, users=pd.Index(map(str, range(len(USERS)))))
    found = plans.forecast(
        rebuilt(fit("cluster"), table=table), PLAN.assign(user=range(len(USERS)))
    )
    assert found.planned == plans.forecast(fit("cluster"), PLAN).planned


def test_a_users_model_has_no_archetypes_and_counts_divergences(written):
    posterior = fit("own")
    diverging = np.zeros_like(posterior.fit.draws.statistics["diverging"])
    diverging[0, :3] = True
    soup = written(
        rebuilt(posterior, draws=posterior.fit.draws._replace(statistics={"diverging": diverging}))
    )
    assert "declares no archetypes" in soup.text
    assert "lost its way: 3 of" in soup.text


def test_ids_are_shown_on_request_and_as_text(written):
    plan = PLAN.assign(user=["<b>someone</b>", *USERS[1:]])
    rows = written(fit("low rank"), plan=plan, show_ids=True).find(id="users")("tr")
    assert [row.td.text for row in rows[1:3]] == ["<b>someone</b>", USERS[1]]
    assert rows[2]("td")[1].text == str((LOG["user"] == USERS[1]).sum())


def test_the_plans_gain_is_near_the_true_one():
    found = plans.forecast(fit("cluster"), PLAN)
    low, high = found.gain_interval
    truth = (TRUTH.max(axis=1) - TRUTH.mean(axis=1)).mean()
    assert abs(found.planned - found.random - truth) < high - low < 0.12
    assert found.spread.loc[1, ARMS].tolist() == [30, 0, 0, 30]


def test_a_fallback_plan_is_judged_without_the_failed_draws(written):
    fallback = PLAN.assign(source="fallback")
    assert "can still be dialled" in written(fit("not finite"), plan=fallback).header.text
    assert plans.forecast(fit("not finite"), fallback).planned > 0.4
    soup = written(fit("not finite"), plan=PLAN)
    assert "do not dial" in soup.header.text
    assert "cannot be estimated" in soup.find(id="plan").text


@pytest.mark.parametrize(
    "options",
    [
        {"plan": LOG},
        {"plan": "plan.csv"},
        {"plan": PLAN.assign(arm="noon")},
        {"history": ["passed"]},
    ],
)
def test_bad_input_leaves_the_old_report(tmp_path, options):
    (tmp_path / "report.html").write_text("old")
    with pytest.raises(bc.InputError):
        fit("cluster").report(tmp_path / "report.html", **options)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.filterwarnings("error")
def test_plots_display_in_a_notebook_without_pyplot():
    check = inference.calibration(fit("cluster"), calls(seed=1))
    shown, _ = DisplayFormatter().format(reports.plot_calibration(check))
    assert set(shown) == {"text/plain", "image/png"}
    shown, _ = DisplayFormatter().format(reports.plot_plan(fit("not finite"), PLAN))
    assert ARMS[2] in shown["image/svg+xml"]


def test_the_chains_of_a_broken_fit_can_be_drawn(tmp_path):
    figure = reports.plot_chains(fit("not finite"), quantities=["log_likelihood"])
    figure.savefig(tmp_path / "chains.png")
    drawn = figure.axes[0].lines[1].get_ydata()
    np.testing.assert_array_equal(drawn, fit("cluster").fit.monitored["log_likelihood"][1])


@pytest.mark.parametrize(
    ("chains", "legend"), [(2, ["chain 0", "chain 1"]), (8, ["a line for each of 8 chains"])]
)
def test_a_trace_names_all_of_its_chains_or_none(chains, legend):
    monitored = {"log_likelihood": np.random.default_rng(0).random((chains, 10))}
    posterior = rebuilt(fit("cluster"), monitored=monitored)
    axes = reports.plot_chains(posterior, quantities=list(monitored)).axes[0]
    assert len(axes.lines) == chains
    assert axes.get_legend_handles_labels()[1] == legend


@pytest.mark.parametrize(
    "ask",
    [
        lambda: reports.plot_archetypes(fit("own")),
        lambda: reports.plot_chains(fit("cluster"), quantities=["nothing"]),
        lambda: reports.plot_convergence(fit("one chain")),
        lambda: reports.plot_data(fit("no data")),
        lambda: reports.plot_effects(LOG),
        lambda: reports.plot_impact(measure_impact(Design(), [])),
        lambda: reports.plot_predictive(fit("cluster")),
        lambda: reports.plot_prior_posterior(fit("not finite")),
        lambda: reports.plot_verdicts([]),
    ],
)
def test_a_plot_with_nothing_to_show_says_so(ask):
    with pytest.raises(bc.InputError):
        ask()


@pytest.mark.parametrize("package", [inference, reports])
def test_every_public_name_loads(package):
    assert all(callable(getattr(package, name)) for name in package.__all__)
