"""The path diagram, and the other plots of models with higher factors or groups."""

from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.patches import Ellipse, FancyArrowPatch, Rectangle
from numpy.testing import assert_allclose

import latentia as lt
from latentia import plots
from tests.api.test_predictors import SYNTAX, table
from tests.fitted import THREE
from tests.plots.common import bars, cells, note, texts

ITEMS = [f"I see myself as someone who does thing number {j} very well" for j in range(25)]


def read(ax):
    """What the picture says: the number on each arrow, by its two ends and its count of heads."""
    shapes = [patch for patch in ax.patches if isinstance(patch, Ellipse | Rectangle)]
    boxes = [patch.get_patch_transform().transform_path(patch.get_path()) for patch in shapes]
    written = [(np.array(text.get_position()), text.get_text()) for text in ax.texts[:-1]]
    inside = [[text for at, text in written if box.contains_point(at)] for box in boxes]
    found = {(name, name, 2): rest[0] for name, *rest in inside if any(rest)}
    outlines = [box.interpolated(1).to_polygons()[0] for box in boxes]
    arrows = [patch for patch in ax.patches if isinstance(patch, FancyArrowPatch)]
    for arrow in arrows:
        points = arrow._path_original.vertices
        reached = [
            min(zip((distance(end, outline) for outline in outlines), inside))
            for end in points[[0, -1]]
        ]
        assert max(gap for gap, _ in reached) < 5
        assert not any(box.contains_points(points[5:-5]).any() for box in boxes)
        (number,) = [text for at, text in written if distance(at, points) < 1e-6]
        ends, heads = [name for _, (name, *_) in reached], arrow.get_arrowstyle().arrow.count("|")
        found[*(sorted(ends) if heads == 2 else ends), heads] = number
    return found


def distance(point, line):
    starts, steps = line[:-1], np.diff(line, axis=0)
    along = (np.vecdot(point - starts, steps) / (np.vecdot(steps, steps) + 1e-300)).clip(0, 1)
    return np.linalg.norm(starts + along[:, None] * steps - point, axis=1).min()


def assert_legible(ax):
    ax.figure.draw_without_rendering()
    boxes = [
        text.get_window_extent().padded(-1) for text in [*ax.texts, ax.title] if text.get_text()
    ]
    assert min(text.get_fontsize() for text in ax.texts) >= 8
    assert all(ax.figure.bbox.count_contains(box.corners()) == 4 for box in boxes)
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def stated(fit, column):
    table, found = fit.parameter_table().query("op not in ('~1', ':=') and estimate != 0"), {}
    table = table[~table["lhs"].isin(list(getattr(fit, "coefficients", [])))]
    for (lhs, op, rhs), values in table.groupby(["lhs", "op", "rhs"])[column]:
        key = {"=~": (lhs, rhs, 1), "~": (rhs, lhs, 1), "~~": (*sorted([lhs, rhs]), 2)}[op]
        if column == "estimate" or not np.allclose(values, 1):
            found[key] = " / ".join(f"{value:z.2f}" for value in values)
    return found


@pytest.mark.slow(but=["mediation"])
@pytest.mark.parametrize(
    "text",
    [
        f"{THREE}; g =~ visual + textual + speed; x3 ~~ x5; x4 ~~ x7; x2 ~~ x7",
        f"{THREE}; textual ~ visual; speed ~ visual + textual; visual =~ x9",
        "g =~ x1+x2+x3+x4+x5+x6+x7+x8+x9; t =~ x4+x5+x6; s =~ x7+x8+x9; g ~~ 0*t+0*s; x3 ~~ x5",
    ],
    ids=["second order", "mediation", "bifactor"],
)
def test_the_diagram_is_the_table_of_parameters(hs, text):
    fit = lt.FactorAnalysis(syntax=text).fit_ml(hs)
    ax = plots.path_diagram(fit)
    assert read(ax) == stated(fit, "standardized")
    assert_legible(ax)


def assert_causes_are_on_the_left(ax):
    arrows = [patch for patch in ax.patches if isinstance(patch, FancyArrowPatch)]
    for arrow in arrows:
        if arrow.get_arrowstyle().arrow == "-|>":
            assert (np.diff(arrow._path_original.vertices[:, 0]) >= 0).all()


@pytest.mark.slow(but=["covariances with a factor"])
@pytest.mark.parametrize(
    "text",
    [SYNTAX, "m ~ age; y ~ m + age", "f =~ a + b + c; f ~~ y; m ~~ f + y", "m ~~ y"],
    ids=["everything", "no factor", "covariances with a factor", "no effect"],
)
def test_columns_in_regressions_are_drawn_as_the_table_has_them(text):
    fit = lt.FactorAnalysis(syntax=text).fit_ml(table())
    ax = plots.path_diagram(fit)
    assert read(ax) == stated(fit, "standardized")
    assert_legible(ax)
    assert_causes_are_on_the_left(ax)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
@pytest.mark.parametrize("seed", range(6))
def test_no_arrow_of_a_random_model_meets_a_box(hs, seed):
    rng = np.random.default_rng(seed)
    order = rng.permutation(["f", "x1", "x2", "x3", "x7", "x8", "x9"])
    pairs = list(combinations(order, 2))
    chosen = [pairs[k] for k in rng.permutation(len(pairs))[:11]]
    lines = [f"{effect} ~ {cause}" for cause, effect in chosen[2:]]
    lines += [f"{first} ~~ {second}" for first, second in chosen[:2]]
    fit = lt.FactorAnalysis(syntax="\n".join(["f =~ x4 + x5 + x6", *lines])).fit_ml(hs)
    ax = plots.path_diagram(fit)
    assert read(ax) == stated(fit, "standardized")
    assert_legible(ax)
    assert_causes_are_on_the_left(ax)


def test_groups_share_a_diagram(halves):
    ax = plots.path_diagram(halves, standardized=False)
    assert read(ax) == stated(halves, "estimate")
    assert "Groups: <b>first / $second$." in note(ax)
    assert_legible(ax)


@pytest.mark.slow
def test_twenty_five_long_names_and_five_correlated_factors():
    rng = np.random.default_rng(0)
    loadings = np.tile(np.eye(5), (5, 1)) * 0.6 + rng.uniform(-0.1, 0.1, (25, 5))
    loadings[0, 3] = loadings[7, 0] = -0.4
    correlations = np.corrcoef(rng.normal(size=(5, 30)))
    fit = lt.FactorAnalysis(5).with_parameters(pd.DataFrame(loadings, ITEMS), 0.5, 0, correlations)
    ax = plots.path_diagram(fit)
    heads = [count for first, second, count in read(ax) if first != second]
    assert (heads.count(1), heads.count(2)) == (27, 10)
    assert "under 0.3 in size are left out" in note(ax)
    assert_legible(ax)


def test_a_threshold_hides_listed_loadings_only_if_it_is_given(hs):
    fit = lt.FactorAnalysis(syntax=f"{THREE}; textual =~ x1", scale_by="marker").fit_ml(hs)
    ax = plots.path_diagram(fit)
    assert ("textual", "x1", 1) in read(ax) and "Dashed paths are fixed" in note(ax)
    assert sum(patch.get_linestyle() == "--" for patch in ax.patches) == 3
    assert ("textual", "x1", 1) not in read(plots.path_diagram(fit, threshold=0.3))


def test_small_axes_shrink_the_writing(second_order):
    ax = plots.path_diagram(second_order, ax=plt.subplots(figsize=(3, 2))[1])
    assert max(text.get_fontsize() for text in ax.texts[:-1]) < 6


def test_too_many_columns_are_refused():
    fit = lt.FactorAnalysis(1).with_parameters(np.ones((101, 1)), 1.0)
    with pytest.raises(lt.DataError, match="room for 100 columns, not 101"):
        plots.path_diagram(fit)
    assert not plt.get_fignums()


def test_a_higher_factor_has_scores_but_no_empty_column_of_loadings(second_order, hs):
    ax = plots.loadings(second_order)
    assert texts(ax.get_xticklabels()) == ["visual", "textual", "speed"] and "on g" in note(ax)
    scores = plots.scores(second_order, factors=["g", "speed"]).collections[0].get_offsets()
    assert_allclose(scores, second_order.transform(hs)[["g", "speed"]])


def test_groups_stand_side_by_side(halves):
    table = halves.parameter_table(0.9).query("op == '=~'").sort_values("lhs", kind="stable")
    assert_allclose(cells(plots.loadings(halves)), halves.loading_table(sort=False), rtol=1e-6)
    drawn = np.concatenate(bars(plots.loading_intervals(halves, standardized=False)))[..., 0]
    expected = pd.concat([table[table["lhs"] == name] for name in ("visual", "textual", "speed")])
    assert_allclose(drawn, expected[["lower", "upper"]], rtol=1e-6)


@pytest.mark.parametrize(
    "plot", [plots.scores, plots.biplot, plots.residual_correlations, plots.scree]
)
def test_other_plots_take_one_group(halves, plot):
    with pytest.raises(TypeError, match=r"one group at a time. Pass fit.groups\['<b>first'\]"):
        plot(halves)
    assert plot(halves.groups["<b>first"]).has_data()
