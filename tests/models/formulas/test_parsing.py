import formulae
import numpy as np
import pytest

import bayes_collab as bc
from bayes_collab.models.formulas.parsing import parsed


@pytest.mark.parametrize(
    "text",
    [
        "a * b * c - a:c",
        "(a + b + c) ** 2",
        "a / b + log(x):C(d)",
        "x + (x | g) + (0 + z | h)",
        "(1 | g / h) + (x + z | g)",
    ],
)
def test_terms_are_those_that_bambi_would_have(text):
    theirs = {term.name for term in formulae.model_description(text).terms} - {"Intercept"}
    assert {term.name for term in parsed(text).terms} == theirs


@pytest.mark.parametrize(
    "text",
    [
        "open('made', 'w')",
        "I(open('made', 'w'))",
        "{open('made', 'w')}",
        "bs(x, df=open('made', 'w'))",
        "C(x, open('made', 'w'))",
        "np.save('made', x)",
        "__import__('os')",
        "log(x)(y)",
        "I('a' * 9)",
        "x[0]",
        "x y",
        "x +",
        "`x",
        "'`' + `x",
        "x + 'y",
        "x ** 9",
        "I(1 < x < 3)",
        "I(arm > 10):x",
        "I(arm * x)",
        "x * C(arm, ref='pm')",
        "bs(x, df=1000000)",
        "y ~ x",
        "(1 | g):x",
        "*".join("abcdefghijklmnopqrstuvwxyz"),
        "(" * 900 + "x" + ")" * 900,
        "",
    ],
)
def test_a_file_with_anything_else_is_refused_and_runs_nothing(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.toml").write_text(f'[model]\nkind = "calls"\nformula = """{text}"""')
    with pytest.raises(bc.InputError, match=r"model\.formula .* cannot be read"):
        bc.load_model("m.toml")
    assert [path.name for path in tmp_path.iterdir()] == ["m.toml"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I(-x ** 2)", [-1, -4, -9]),
        ("I((-x) ** 2)", [1, 4, 9]),
        ("I(2 ** x ** 2)", [2, 16, 512]),
        ("I(8 * 2 ** -x - -x)", [5, 4, 4]),
        ("I((1 < x) * (x < 3))", [0, 1, 0]),
    ],
)
def test_arithmetic_is_read_as_in_python(text, expected):
    (factor,) = parsed(text).factors.values()
    assert factor.numbers({"x": np.array([1.0, 2, 3])}).tolist() == expected


def test_a_model_file_keeps_the_formula_and_its_priors(tmp_path):
    priors = {"C(agent)[bo]": (0.2, 0.1), "(1 | district)": 0.3}
    model = bc.CallRegression("C(agent) + (1 | district)", history=False, priors=priors)
    bc.save_model(tmp_path / "m.toml", model)
    assert bc.load_model(tmp_path / "m.toml")["model"] == model


@pytest.mark.parametrize("priors", [{"b": 1}, {"a": 0}, {"a": "1"}, {"1|g": (1, 1)}, [1]])
def test_bad_priors_are_refused(priors):
    with pytest.raises(bc.InputError, match="priors"):
        bc.CallRegression("a + (1 | g)", priors=priors)
