"""Legibility, names, the caller's axes and settings, and refusals."""

from itertools import combinations

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.text import Text
from scipy.spatial.distance import pdist

import latentia as lt
from latentia import plots
from latentia.plots.canvas import COLOURS, style
from latentia.plots.names import short_names
from tests.api.test_volatility import ROWS
from tests.plots.common import AWKWARD, AWKWARD_FACTORS, note, texts
from tests.results.kinds import build


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plot", "fit", "names"),
    [
        (plots.loadings, "confirmatory", AWKWARD + AWKWARD_FACTORS),
        (plots.loading_intervals, "confirmatory", AWKWARD + AWKWARD_FACTORS),
        (plots.path_diagram, "confirmatory", AWKWARD + AWKWARD_FACTORS),
        (plots.residual_correlations, "confirmatory", AWKWARD),
        (plots.biplot, "confirmatory", AWKWARD[:6] + AWKWARD_FACTORS[:2]),
        (plots.scores, "confirmatory", AWKWARD_FACTORS[:2]),
        (plots.clusters, "variational", AWKWARD[:2]),
    ],
)
def test_names_stay_text(plot, fit, names, request):
    figure = plot(request.getfixturevalue(fit)).figure
    figure.canvas.draw()
    drawn = [text for text in figure.findobj(Text) if text.get_text() in names]
    assert set(texts(drawn)) == set(names)
    assert not any(text.get_parse_math() for text in drawn)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plot", "count"), [(plots.loadings, 100), (plots.residual_correlations, 99)]
)
def test_a_hundred_long_names_can_be_read(survey, plot, count):
    ax = plot(survey)
    ax.figure.draw_without_rendering()
    assert len(set(texts(ax.get_yticklabels()))) == count
    for labels in (ax.get_yticklabels(), ax.get_xticklabels()):
        boxes = [label.get_window_extent() for label in labels]
        assert min(label.get_fontsize() for label in labels) >= 6
        assert all(ax.figure.bbox.count_contains(box.corners()) == 4 for box in boxes)
        assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_a_biplot_of_long_names_has_a_key_and_separate_labels(survey):
    ax = plots.biplot(survey)
    ax.figure.draw_without_rendering()
    labels = [text for text in ax.texts if text.get_text().isdigit()]
    assert len(labels) == len(ax.get_legend().get_texts()) == 15
    boxes = [Text.get_window_extent(label) for label in labels]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert ax.get_legend().get_window_extent().x1 <= ax.figure.bbox.x1


def test_small_axes_show_fewer_columns_and_say_so(survey):
    ax = plots.loadings(survey, ax=plt.subplots(figsize=(6, 3))[1])
    assert 10 < len(ax.get_yticklabels()) < 30
    assert f"the {len(ax.get_yticklabels())} strongest of 100" in note(ax)


def test_shortened_names_differ():
    assert short_names(["a\nb", 3, "x" * 40]) == ["a b", "3", "x" * 40]
    opening = "How satisfied are you with the "
    assert short_names([f"{opening}food on the ward?", f"{opening}noise at night?"]) == [
        "…with the food on the ward?",
        "…with the noise at night?",
    ]
    assert short_names([1, "1"]) == ["1 #1", "1 #2"]


def test_colours_differ_for_dichromats_and_markers_repeat_the_difference():
    srgb = np.array([to_rgb(colour) for colour in COLOURS])
    # Linear RGB as seen without L cones and without M cones.
    for sight in (
        [[0.112, 0.888, 0], [0.112, 0.888, 0], [0.004, -0.004, 1]],
        [[0.293, 0.707, 0], [0.293, 0.707, 0], [-0.022, 0.022, 1]],
    ):
        seen = (srgb**2.2 @ np.transpose(sight)).clip(0) ** (1 / 2.2)
        assert pdist(seen).min() > 0.12  # matplotlib's default colours give 0.04 and 0.09


def test_no_colour_repeats_among_many_clusters():
    many = plots.colours(300)
    assert len(set(many)) == 300 and many[:20] == [style(k)["color"] for k in range(20)]
    assert pdist([to_rgb(colour) for colour in many[:20]]).min() > 0.15
    means = np.indices((4, 5)).reshape(2, -1).T * 9.0
    fit = lt.SphericalMixture(20).with_parameters(weights=[0.05] * 20, means=means, variances=1.0)
    ax = plots.clusters(fit, fit.sample(400))
    assert len({tuple(points.get_facecolor()[0]) for points in ax.collections}) == 20
    assert len({outline.get_edgecolor() for outline in ax.patches}) == 20


@pytest.mark.slow
def test_every_plot_uses_the_given_axes_and_changes_no_setting(
    items_ml, ml, posterior, mixture, variational
):
    series = lt.DynamicFactorAnalysis(1, lags=0, volatility=True).fit_ml(ROWS)
    sources = {
        **dict.fromkeys(("factor_series", "forecast", "volatility"), series),
        "clusters": mixture,
        "count_probabilities": build("mixture_over_counts"),
        "similarity": mixture,
        "comparison": lt.compare({"ml": ml}),
        "loading_intervals": posterior,
        "svi_loss": variational,
        "category_curves": items_ml,
        "information_curves": items_ml,
    }
    figure = plt.figure(figsize=(7, 5))
    # From the defaults, so that a change left by an earlier test cannot hide the same one here.
    with matplotlib.style.context("default"):
        settings = dict(matplotlib.rcParams)
        for name in sorted({*plots.__all__} - {"colours"}):
            ax = figure.add_subplot()
            assert getattr(plots, name)(sources.get(name, ml), ax=ax) is ax
            assert ax.has_data() and ax.get_title()
        assert dict(matplotlib.rcParams) == settings
    assert plt.get_fignums() == [figure.number]
    assert tuple(figure.get_size_inches()) == (7, 5)


@pytest.mark.parametrize(
    "plot",
    [plots.loadings, plots.loading_intervals, plots.scores, plots.biplot, plots.path_diagram],
)
def test_a_model_without_factors_says_so(plot, hs):
    assert note(plot(lt.DiagonalGaussian().fit_ml(hs))) == "This model has no factors."


@pytest.mark.parametrize(
    ("plot", "fit", "options", "error", "message"),
    [
        ("loadings", "mixture", {}, TypeError, "takes a factor model's fit.*Spherical mixture"),
        ("loadings", "hs", {}, TypeError, "not DataFrame"),
        ("loadings", "ml", {"factors": [3]}, ValueError, "no factor 3.*'F1', 'F2', 'F3'"),
        ("loadings", "ml", {"factors": [0, "F1"]}, ValueError, "different factors"),
        ("loadings", "ml", {"max_columns": 0}, ValueError, "max_columns"),
        ("loadings", "pca", {"standardized": False}, ValueError, "unit vectors"),
        ("loading_intervals", "given", {}, ValueError, "Use fit_mcmc"),
        ("loading_intervals", "posterior", {"prob": 90}, ValueError, "between 0 and 1"),
        ("loading_intervals", "confirmatory", {"standardized": True}, ValueError, "data's units"),
        ("path_diagram", "pca", {}, TypeError, "takes a factor model's fit"),
        ("path_diagram", "ml", {"threshold": -1}, ValueError, "from 0 to 1"),
        ("scores", "ml", {"prob": "90%"}, ValueError, "between 0 and 1"),
        ("scores", "ml", {"factors": [0, 1, 2]}, ValueError, "1 to 2"),
        ("scores", "ml", {"max_ellipses": -1}, ValueError, "max_ellipses"),
        ("scores", "ml", {"data": np.ones((5, 2))}, lt.DataError, "columns"),
        ("scores", "given", {}, lt.DataError, "Pass some rows"),
        ("biplot", "kernel_pca", {}, TypeError, "Kernel PCA"),
        ("biplot", "ml", {"max_rows": 0.5}, ValueError, "max_rows"),
        ("scree", "given", {}, lt.DataError, "Pass the data"),
        ("scree", "mixture", {}, TypeError, "takes data"),
        ("clusters", "ml", {}, TypeError, "mixture"),
        ("residual_correlations", "ml", {"max_columns": 1}, ValueError, "at least 2"),
        ("residual_correlations", "given", {}, lt.DataError, "Pass some rows"),
        ("comparison", "hs", {}, TypeError, "lt.compare or lt.select"),
        ("svi_loss", "posterior", {}, ValueError, "came from MCMC"),
    ],
)
def test_refusals_leave_no_figure(plot, fit, options, error, message, request):
    source = request.getfixturevalue(fit)
    with pytest.raises(error, match=message):
        getattr(plots, plot)(source, **options)
    assert not plt.get_fignums()
