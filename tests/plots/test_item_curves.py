import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import latentia as lt
from latentia import plots
from tests.plots.common import texts


def test_category_curves_are_the_normal_ogives_of_the_item_parameters(items_ml):
    ax, own = plots.category_curves(items_ml, "y3"), items_ml.item_parameters().loc["y3"]
    z, chances = ax.lines[0].get_xdata(), np.array([line.get_ydata() for line in ax.lines])
    above = stats.norm.cdf(own["slopes"]["b"] * (z - own["difficulties"].to_numpy()[:, None]))
    assert_allclose(1 - chances.cumsum(axis=0)[:-1], above, atol=1e-9)
    assert texts(ax.get_legend().get_texts()) == list("01234")


def test_information_is_the_variance_of_the_score(items_ml):
    ax = plots.information_curves(items_ml, "a")
    lines = dict(zip(texts(ax.get_legend().get_texts()), ax.lines))
    z, own = lines["y0"].get_xdata(), items_ml.item_parameters().loc["y0"]
    slope = own["slopes"]["a"]
    x = slope * (z - own["difficulties"]["t1"])
    expected = (slope * stats.norm.pdf(x)) ** 2 / (stats.norm.cdf(x) * stats.norm.sf(x))
    assert_allclose(lines["y0"].get_ydata(), expected, atol=1e-9)
    level = items_ml.loadings.loc["y6", "a"] ** 2 / items_ml.noise_variances["y6"]
    assert_allclose(lines["y6"].get_ydata(), level)
    assert_allclose(lines.pop("Total").get_ydata(), sum(x.get_ydata() for x in lines.values()))


def test_curves_need_an_ordinal_item(ml, items_ml):
    with pytest.raises(TypeError, match="a fit to ordinal items"):
        plots.information_curves(ml)
    with pytest.raises(ValueError, match="no ordinal item 'y6'"):
        plots.category_curves(items_ml, "y6")


@pytest.mark.slow(but=["items_ml"])
@pytest.mark.parametrize("fit", ["items_ml", "items_posterior"])
def test_the_report_has_thresholds_and_curves(fit, request, tmp_path):
    request.getfixturevalue(fit).report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    for text in ("Thresholds", "Information curves", "Answers to y", "categorical omega"):
        assert text in page
    assert "is left out" not in page


def test_a_correlation_matrix_has_a_report(answers, tmp_path):
    lt.polychoric(answers.iloc[:, :6]).report(tmp_path / "page.html")
    assert "Polychoric correlations" in (tmp_path / "page.html").read_text()
