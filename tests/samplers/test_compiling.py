import os
import subprocess
import sys
from dataclasses import dataclass

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import bayes_collab as bc
from bayes_collab.models.classes.likelihood import Classes
from bayes_collab.models.classes.model import ClassModel

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME is Linux's")

# It prints the answer, and how many programs came from the disk.
PROGRAM = """
import sys, jax, numpy as np
from bayes_collab.samplers.compiling import QuickCompile, compiled, lowered
hits = []
jax.monitoring.register_event_listener(lambda name, **_: hits.append("cache_hits" in name))
jax.jit(lambda x: x - 1)(0)  # JAX decides about its cache when it first compiles
before, table, x = dict(jax.config.values), np.arange(5000.0), np.int32(2500)
table[x] = float(sys.argv[1])
read = lambda: [QuickCompile(lowered(lambda x: jax.numpy.array(table)[x], x))]
program, = compiled("read", x, read)
jax.jit(lambda x: x - 2)(0)
assert jax.config.values == before
print(int(program(x)), sum(hits))
"""


def in_new_process(home, value, **variables):
    usual = {name: x for name, x in os.environ.items() if "CACHE" not in name}
    ours = {"XDG_CACHE_HOME": str(home), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    command = [sys.executable, "-W", "error::UserWarning", "-c", PROGRAM, str(value)]
    output = subprocess.check_output(command, env=usual | ours | variables)
    return tuple(map(int, output.split()))


@on_linux
@pytest.mark.slow
def test_a_later_process_reuses_code_unless_a_constant_has_changed(tmp_path):
    assert [in_new_process(tmp_path, 7) for _ in range(2)] == [(7, 0), (7, 1)]
    folder = tmp_path / "bayes-collab" / "compiled"
    assert folder.stat().st_mode & 0o777 == 0o700
    assert len(list(folder.glob("*-cache"))) == 1, "the user's other programs are not kept"
    assert in_new_process(tmp_path, 8)[0] == 8


@on_linux
@pytest.mark.parametrize("case", ["usual", "own folder", "own size", "off", "shared", "unusable"])
def test_the_cache_is_bounded_private_and_yields_to_the_user(case, tmp_path, monkeypatch):
    from bayes_collab.samplers.disk_cache import disk_cache

    ours = tmp_path / "bayes-collab" / "compiled"
    names = "jax_compilation_cache_dir", "jax_compilation_cache_max_size"
    given, wanted = {
        "usual": ({}, (str(ours), 2**28)),
        "own folder": ({names[0]: "own"}, ("own", -1)),
        "own size": ({names[1]: 1000}, (str(ours), 1000)),
        "off": ({"jax_enable_compilation_cache": False}, (None, -1)),
    }.get(case, ({}, (None, -1)))
    if case == "shared":
        ours.mkdir(parents=True)
        ours.chmod(0o777)
    if case == "unusable":
        ours.parent.touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv(names[0].upper(), raising=False)
    given = {names[0]: None} | given
    usual = {name: jax.config.values[name] for name in given}
    try:
        for name, value in given.items():
            jax.config.update(name, value)
        with disk_cache():
            assert tuple(jax.config.values[name] for name in names) == wanted
    finally:
        for name, value in usual.items():
            jax.config.update(name, value)


@pytest.mark.slow
def test_a_fit_sees_a_change_to_what_the_model_closes_over(capsys):
    table = np.ones(5000)

    def model(trials, successes=None):
        wins = jax.jit(lambda: jax.numpy.asarray(table)[2500:2502])()
        rate = numpyro.sample("rate", dist.Beta(wins, 1.0).to_event(1))
        with numpyro.plate("user", len(trials)):
            theta = numpyro.deterministic("theta", rate * np.ones(trials.shape))
            numpyro.sample("successes", dist.Binomial(trials, theta).to_event(1), obs=successes)

    log = pd.DataFrame({"user": 1, "arm": [0, 1] * 10, "reward": [1, 1, 0, 0] * 5})
    for first, compiles in ((1, True), (1, False), (60, True)):
        table = np.where(np.arange(5000) == 2500, first, 1.0)
        wins = table[2500:2502]
        mean = bc.fit(log, model=model, progress=True).mean()
        np.testing.assert_allclose(mean.iloc[0], (wins + 5) / (wins + 11), atol=0.04)
        shown = capsys.readouterr().err
        assert ("compiling" in shown) == compiles
        assert "0/1600" in shown, "the warm-up's bar counts the draws that follow it"
        assert shown.count(" 0/1600") == 1, "and it does not start again for them"


@pytest.mark.slow
def test_a_class_model_is_compiled_again_when_a_variable_that_it_reads_has_changed():
    prior = [1.0]

    @dataclass(frozen=True)
    class Pooled(ClassModel):
        def classes(self, arms):
            rates = numpyro.sample("rates", dist.Beta(prior[0], 1.0).expand([1, arms]).to_event())
            return Classes(jax.numpy.zeros(1), rates)

    log = pd.DataFrame({"user": range(20), "arm": "am", "reward": 0})
    for wins in (1.0, 60.0):
        prior[0] = wins
        mean = bc.fit(log, model=Pooled()).mean().to_numpy().mean()
        assert mean == pytest.approx(wins / (wins + 21), abs=0.015)
