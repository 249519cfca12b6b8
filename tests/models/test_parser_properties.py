"""Random and damaged text gives a model, or a refusal that has its line. None of it is run."""

import math
import re
import sys

import numpy as np
import pytest

from latentia.models.factor.arithmetic import Expression
from latentia.models.factor.definitions import defined_values
from tests.models.test_syntax import paths_of

WHOLE = """model <- '
f =~ NA*a + k*b + equal("f =~ b")*c  # a note
g =~ 0.5*d + c(m, n)*e + start(1/2)*h + `x y`
g ~ w*f; a ~~ d; f ~~ 1*f; a ~ 0*1
ratio := sqrt(abs(m / n)) -
  k^2
m == n
total := ratio + w*k
'"""
PIECES = [
    *"fgabk10.e,;`'\"#!()()++**-/^?|<%:=~\n\n \0\1\u2028é²٣",
    *("NA", "=~", "~~", ":=", ":=", "==", "1e999", "c(", "equal(", "exp(", "label(", "start("),
    *("__import__('os')", "lambda:", '"f=~a"', ".g2"),
]


def outcome(text):
    try:
        paths = paths_of(text, ("A", "B"), scale_by="marker")
    except ValueError as error:
        assert len(str(error)) < 1_000
        if line := re.match(r"Line (\d+) of the model: ", str(error)):
            assert 1 <= int(line[1]) <= len(text.splitlines()), text
        else:
            assert "names no factor" in str(error), text
        return "refused"
    values = defined_values(paths, paths.values(np.ones(paths.size)))
    assert values.shape == (len(paths.definitions),)
    return "model"


def damaged(rng):
    text = WHOLE
    for _ in range(rng.integers(1, 4)):
        start = rng.integers(len(text))
        end = start + rng.choice([0, 1, 1, 5, 30])
        text = text[:start] + PIECES[rng.integers(len(PIECES))] * rng.integers(3) + text[end:]
    return text


def scrambled(rng):
    pieces = [PIECES[k] for k in rng.integers(len(PIECES), size=rng.integers(1, 9))]
    return "f =~ a + k*b + c" + rng.choice(["\n", " + ", "\nm := "]) + "".join(pieces)


@pytest.mark.slow(but=["scrambled"])
@pytest.mark.parametrize("make", [damaged, scrambled])
def test_any_text_is_a_model_or_a_refusal(make, monkeypatch):
    assert outcome(WHOLE) == "model"
    rng = np.random.default_rng(0)
    texts = [make(rng) for _ in range(1_000)]
    with monkeypatch.context() as patch:
        patch.delattr("builtins.eval")
        patch.delattr("builtins.compile")
        outcomes = [outcome(text) for text in texts]
    assert 30 < outcomes.count("model") < 970


@pytest.mark.parametrize("piece", ["(", "-", "k^", "exp(", "1", " ", "\n", '("', "equal('", "\nk"])
@pytest.mark.parametrize("start", ["m := ", "g =~ "])
def test_the_work_grows_only_with_the_length(start, piece):
    def calls(count):
        events = []
        sys.setprofile(lambda *event: events.append(None))
        try:
            outcome(f"f =~ a + k*b + c\n{start}{piece * count}k")
        finally:
            sys.setprofile(None)
        return len(events)

    assert calls(2_000) < 12 * calls(200)


def random_arithmetic(rng, depth):
    if not depth:
        return str(rng.choice(["a", "b.1", "2.", "0.5", "1e-1"]))
    first, second = (random_arithmetic(rng, rng.integers(depth)) for _ in range(2))
    forms = ["{} + {}", "{} - {}", "{}*{}", "{} / {}", "{}^{}", "-{}", "({})", "exp({})", "abs({})"]
    return str(rng.choice(forms)).format(first, second)


def test_arithmetic_has_the_precedence_that_r_and_python_share():
    rng, compared = np.random.default_rng(0), 0
    for _ in range(500):
        text = random_arithmetic(rng, 6)
        found = Expression.read(text).value({"a": np.array(0.7), "b.1": np.array(1.3)})
        try:
            in_python = text.replace("^", "**").replace("b.1", "b")
            wanted = eval(in_python, {"a": 0.7, "b": 1.3, "exp": math.exp})
        except (ArithmeticError, TypeError):
            continue
        if isinstance(wanted, float) and np.isfinite(found):
            assert found == pytest.approx(wanted, rel=1e-12), text
            compared += 1
    assert compared > 450
