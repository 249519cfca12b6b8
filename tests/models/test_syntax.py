"""lavaan's syntax as people paste it, and the algebra of the model that it states."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import latentia as lt
from latentia.data.table import Columns
from latentia.models.factor import specification as spec
from latentia.models.factor.reduction import low_rank
from latentia.models.factor.syntax import Modifiers, Statement, parse

CLEAN = "f =~ a + b + c\ng =~ d + e + h\na ~~ d"
EVERYTHING = """
f =~ 1*a + k*b + k*c; g =~ NA*d + c(0.5, NA)*e + h + a; u =~ i + j + l
top =~ f + g; u ~ g + 0.3*top; a ~~ d + i; f ~~ NA*f; top ~ c(0.2, NA)*1; u ~ 1; i ~ 0*1
"""


def paths_of(text, groups=(), **how):
    statements = spec.checked_statements(text)
    columns = Columns(tuple(spec.columns_in(statements)))
    return spec.paths_from_syntax(statements, columns, groups, spec.Constraints(**how))


@pytest.mark.parametrize(
    "typed",
    [
        "f=~a+b+c;g=~d+e+h;a~~d;",
        "# a study\r\n\r\n  f =~ a + b + c  # first\r\n  g =~ d + e + h ! second; x ~ y\r\n a ~~ d",
        "f =~\n  a + b +\n  # weak\n  c\ng =~ d\n  + e\n  + h\na\n ~~ d",
        "f =~ a + b\nf =~ c\ng =~ d + e + h\na ~~ d",
        f"model <- '\n{CLEAN}\n'",
        f'\ufeffHS.model = "{CLEAN}"\n',
        CLEAN.replace("~", "\u02dc").replace(" ", "\u00a0"),
        CLEAN.replace("=~", "= ~").replace("+ b", "+\t`b`"),
        "f =~ + a + b +\n + c\ng =~ d + + e + h\na ~ ~d +",
        CLEAN.replace("\n", "# note\u2028"),
    ],
)
def test_every_way_to_type_a_model_is_the_same_model(typed):
    assert paths_of(typed) == paths_of(CLEAN)


@pytest.mark.parametrize(
    ("term", "modifiers"),
    [
        ("-0.5*x", Modifiers((-0.5,))),
        ("(-1e+2) * x", Modifiers((-100.0,))),
        ("NA*x", Modifiers((None,))),
        ("c(1, NA)*x", Modifiers((1.0, None))),
        ("c(a.1, b)*x", Modifiers(labels=("a.1", "b"))),
        ('label("my own")*x', Modifiers(labels=("my own",))),
        ("NA*x + v*x + start(2)*x", Modifiers((None,), ("v",), (2.0,))),
        ("x + v*x", Modifiers(labels=("v",))),
        ("x\nf =~ NA*x", Modifiers((None,))),
        ("1/4*x", Modifiers((0.25,))),
        ("(-2^2 + 3*(1 - 0.5))*x", Modifiers((-2.5,))),
        ("c(sqrt(9), NA, 2^-1, log(exp(0)))*x", Modifiers((3.0, None, 0.5, 0.0))),
        ("start(c(1/2, 2))*x", Modifiers(starts=(0.5, 2.0))),
    ],
)
def test_modifiers(term, modifiers):
    assert spec.checked_statements(f"f =~ {term}") == [Statement("f", "=~", "x", modifiers, 1)]


@given(
    st.text(st.characters(categories=("L", "N", "P", "S"), exclude_characters="`"), min_size=1),
    st.sampled_from(["=~", "~", "~~"]),
    st.lists(st.none() | st.floats(-9, 9), max_size=3),
)
def test_a_quoted_statement_reads_back(name, op, values):
    statement = Statement(name, op, f"{name} 2", Modifiers(tuple(values)), 1)
    assert parse(statement.quoted()) == [statement]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("ab := a*b", "uses 'a', 'b', which is neither a label nor defined above"),
        ("u =~ k*a; k := 2*k", "'k' is a label or a definition already"),
        ("u =~ k*a; m := n; n := k", "uses 'n'"),
        ("u =~ k*a; m := system(k)", "calls 'system'"),
        ("u =~ k*a; m := __import__('os')", "calls '__import__'"),
        ("u =~ k*a; m := k[0]", r"has '\[' out of place"),
        ("u =~ k*a; m := k k", "has 'k' out of place"),
        ("u =~ k*a; m := (k", "leaves a bracket open"),
        ("u =~ k*a; m := k) + (k", "closes a bracket"),
        ("u =~ k*a; m := k -", "ends too soon"),
        ("u =~ k*a; m n := k", "needs one plain name"),
        pytest.param(f"m := {'(' * 10_000}1{')' * 10_000}", "is longer than", id="nested"),
        ("a > 0", "> has 'a', which labels no parameter"),
        ("a == b", "'a', 'b', which labels no parameter"),
        ("u <~ a + b", "uses <~"),
        ("a | t1", r"uses \|"),
        ("level: 1", "blocks"),
        ("f ~ a", "closes a loop of regressions"),
        ("d ~~ a", "'d ~~ a' is given twice, first on line 3"),
        ("u =~ a + a", "'u =~ a' is given twice"),
        ("u =~ 1*a + 2*a", "'u =~ a' is given twice"),
        ("u =~ 2*3*a", "two modifiers of one kind"),
        ("u =~ 0", "phantom factor"),
        ("u =~ .p2.*a", "'.p2.' means something else"),
        ("u =~ TRUE*a", "'TRUE' means something else"),
        ("f ~ g; g ~ f", "closes a loop of regressions"),
        ("u =~ u + a", "factor 'u' is named as its own column"),
        ("u =~ +", "lacks a name"),
        ("u =~ a + 2*", "lacks a name"),
        ("u a b", "has no operator"),
        ("u =~ lower(2)*a", r"modifier 'lower\(2\)' is not built"),
        ("b ~~ -1*b", "below zero"),
    ],
)
def test_what_cannot_be_fitted_is_refused_with_its_line_and_word(line, words):
    with pytest.raises(ValueError, match=f"Line 4 of the model: .*{words}"):
        lt.FactorAnalysis(syntax=f"{CLEAN}\n{line}")


@pytest.mark.parametrize(
    "word",
    [
        "1/0",
        "9^9^9^9",
        "1e999",
        "(-8)^0.5",
        "(1//2)",
        "exit(0)",
        pytest.param("(" * 50_000 + "1" + ")" * 50_000, id="nested"),
        pytest.param("-" * 100_000 + "1", id="signs"),
        pytest.param("9" * 100_000, id="digits"),
    ],
)
def test_arithmetic_without_a_plain_value_is_refused_briefly(word):
    with pytest.raises(ValueError, match="Line 1 of the model: the modifier") as refused:
        parse(f"f =~ a + {word}*b")
    assert len(str(refused.value)) < 500


def test_a_line_break_in_backticks_is_part_of_the_name_and_counts_as_a_line():
    found = parse("f =~ `a\r\n#b` + c\ng =~ d")
    assert [(own.rhs, own.line) for own in found] == [("a\r\n#b", 1), ("c", 2), ("d", 3)]


@pytest.mark.parametrize(
    ("line", "how", "name", "values"),
    [
        ("u =~ start(2)*i + j", {}, "u =~ i", [2, 2]),
        ("u =~ f", {}, "f ~~ f", [0, 0]),
        ("f =~ c(3, 4)*b", {"equal": ("loadings",)}, "f =~ b", [3, 3]),
        ("", {"equal": ("loadings",), "scale_by": "variance"}, "f ~~ f", [1, None]),
        ("f ~~ f", {"equal": ("loadings",), "scale_by": "variance"}, "f ~~ f", [1, 1]),
    ],
)
def test_what_lavaan_fixes_unasked(line, how, name, values):
    paths = paths_of(f"{CLEAN}\n{line}", ("A", "B"), **{"scale_by": "marker", **how})
    assert [term.value for term in paths.terms if str(paths.statement(term)) == name] == values


def dense_moments(paths, point):
    """v = a + A v + e, straight from the list of terms."""
    m, found = paths.p + len(paths.factors), []
    for group in range(paths.n_groups):
        effects, residuals, intercepts = jnp.zeros((m, m)), jnp.zeros((m, m)), jnp.zeros(m)
        for t in (term for term in paths.terms if term.group == group):
            value = point[t.parameter] if t.value is None else t.value
            if t.op == "~1":
                intercepts = intercepts.at[t.row].set(value)
            elif t.op == "~~":
                residuals = residuals.at[t.row, t.col].set(value).at[t.col, t.row].set(value)
            else:
                effects = effects.at[t.row, t.col].set(value)
        reach = jnp.linalg.inv(jnp.eye(m) - effects)[: paths.p]
        found.append((reach @ intercepts, reach @ residuals @ reach.T))
    return tuple(jnp.stack(part) for part in zip(*found))


@pytest.mark.slow
@pytest.mark.parametrize("equal", [(), ("loadings", "intercepts", "regressions")])
def test_moments_and_their_derivatives_are_those_of_the_general_formula(equal):
    paths = paths_of(EVERYTHING, ("A", "B"), equal=equal)
    variances = (paths.entries.row == paths.entries.col)[paths.leaders]
    point = np.random.default_rng(0).uniform(-0.4, 0.4, paths.size) + 2 * variances
    with jax.enable_x64(True):
        wanted = jax.jit(lambda at: dense_moments(paths, at))(point)
        slopes = jax.jit(jax.jacobian(lambda at: dense_moments(paths, at)))(point)
        in_jax = jax.jit(paths.moments)(jnp.asarray(point))
    for found in (paths.moments(point), in_jax):
        for own, expected in zip(found, wanted):
            assert_allclose(own, expected, atol=1e-12)

    at = paths.matrices(point)
    for g, ((u, v, w), terms) in enumerate(zip(paths.jacobians(at), paths.free_terms)):
        half = paths.summed(np.einsum("it,jt->tij", u, v), terms)
        assert_allclose(paths.summed(w.T, terms).T, slopes[0][g], atol=1e-12)
        assert_allclose((half + half.mT).T, slopes[1][g], atol=1e-12)
    loadings, noise, _ = low_rank(paths, at, at.variances)
    assert_allclose(loadings @ loadings.mT + noise[:, None] * np.eye(paths.p), wanted[1], atol=1e-6)
