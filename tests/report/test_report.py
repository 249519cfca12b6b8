import base64
import platform
import re
import subprocess
import sys
from collections import defaultdict
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import latentia as lt
from latentia.checks.findings import warning
from latentia.report import figures
from latentia.report.blocks import Paragraph
from tests.fitted import THREE
from tests.plots.common import AWKWARD, AWKWARD_FACTORS

TAGS = (
    "html head meta title style body header h1 span nav a main section p ul li b h2 h3 div table "
    "thead tbody tr th td small details summary figure img footer"
)
FACTOR_PLOTS = ["Factor scores", "Biplot", "Residual correlations", "Scree plot"]


class Page(HTMLParser):
    """The elements, the words of each section, the tables by caption and the pictures by title."""

    def __init__(self, result, folder):
        super().__init__()
        result.report(folder / "page.html")
        self.source = (folder / "page.html").read_text(encoding="utf-8")
        self.elements, self.words, self.tables, self.pictures = [], defaultdict(str), {}, []
        self._section = self._rows = None
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.elements.append((tag, attributes))
        self._section = attributes.get("id", self._section)
        if attributes.get("role") == "region":
            self._rows = self.tables[attributes["aria-label"]] = []
        elif tag == "tr":
            self._rows.append([])
        elif tag in ("th", "td"):
            self._rows[-1].append("")
        elif tag == "img":
            svg = base64.b64decode(attributes["src"].removeprefix("data:image/svg+xml;base64,"))
            self.pictures.append((attributes["alt"], ElementTree.fromstring(svg)))

    def handle_endtag(self, tag):
        if tag == "table":
            self._rows = None

    def handle_data(self, data):
        self.words[self._section] += data
        if self._rows and self._rows[-1]:
            self._rows[-1][-1] += data.strip("\n")

    def table(self, caption):
        header, *rows = self.tables[caption]
        return pd.DataFrame(rows, columns=["label", *header[1:]]).set_index("label")

    @property
    def titles(self):
        return [title for title, _ in self.pictures]

    @property
    def level(self):
        return next(a["class"] for _, a in self.elements if a.get("id") == "verdict").split()[1]


@pytest.fixture(scope="module")
def awkward(confirmatory, tmp_path_factory):
    warned = replace(confirmatory, findings=[warning("remark", "data", "Look at <u>this</u>.")])
    return Page(warned, tmp_path_factory.mktemp("report"))


def test_names_stay_text(awkward):
    assert {tag for tag, _ in awkward.elements} <= set(TAGS.split())
    table = awkward.table("Standardised loadings")
    assert (list(table.index), list(table)[:3]) == (AWKWARD, AWKWARD_FACTORS)
    assert list(awkward.table("Columns").index) == AWKWARD
    assert awkward.table("Factors").loc["<i>two", "columns"] == ", ".join(AWKWARD[3:6])
    assert "Look at <u>this</u>." in awkward.words["verdict"]
    for _, picture in awkward.pictures[:3]:
        assert {*AWKWARD, *AWKWARD_FACTORS} <= {node.text for node in picture.findall(".//{*}text")}


def test_the_page_is_self_contained(awkward):
    nodes = [node.attrib for _, picture in awkward.pictures for node in picture.iter()]
    links = [
        value
        for attributes in [*nodes, *(attributes for _, attributes in awkward.elements)]
        for name, value in attributes.items()
        if name.endswith(("href", "src"))
    ]
    assert {link.partition("/")[0] for link in links if link[0] != "#"} == {"data:image"}
    assert not re.search(r"url\(|@import", awkward.source)
    targets = {attributes["href"][1:] for tag, attributes in awkward.elements if tag == "a"}
    assert targets == {"estimates", "diagnostics", "model", "data", "versions"}
    assert targets <= set(awkward.words)


def test_a_confirmatory_page(awkward):
    assert awkward.titles == [
        "Path diagram, standardised",
        "Loadings in the data's units",
        "Standardised loadings",
        *FACTOR_PLOTS,
    ]
    assert awkward.level == "caution"
    assert "Chi-square 85.31 on 24 df" in awkward.words["verdict"]
    assert "21 free parameters" in awkward.words["model"]
    assert list(awkward.table("Standardised loadings").iloc[0]) == ["0.772", "", "", "0.404"]


def test_a_confirmatory_page_has_what_a_manuscript_needs(awkward, confirmatory):
    listed = awkward.table("Parameters, with 95% intervals")
    assert_allclose(
        listed["estimate"].astype(float), confirmatory.parameter_table()["estimate"], atol=6e-4
    )
    largest = awkward.table("Modification indices").iloc[0]
    assert (largest.name, largest["mi"]) == (f"{AWKWARD_FACTORS[0]} =~ {AWKWARD[8]}", "36.411")
    omegas = awkward.table("Reliability")
    assert list(omegas) == ["items", "omega total"]
    assert omegas.loc["<i>two", "omega total"] == "0.885 [0.860, 0.906]"
    for words in (
        "301 observations of 9 variables by maximum likelihood",
        "χ²(24) = 85.31, p < 0.001, CFI = 0.931, TLI = 0.896",
        "RMSEA = 0.092 (90% CI 0.071 to 0.114)",
        "Also report the 1 warning",
    ):
        assert words in awkward.words["model"]
    assert "Missing" not in awkward.words["model"] and "robust" not in awkward.words["model"]


@pytest.mark.slow
def test_a_page_of_groups(halves, tmp_path):
    page = Page(halves, tmp_path)
    assert {tag for tag, _ in page.elements} <= set(TAGS.split())
    assert page.titles[-2:] == [f"Residual correlations: {label}" for label in halves.groups]
    assert "speed (<b>first)" in page.table("Reliability").index
    assert "Held equal across groups were: some loadings." in page.words["model"]
    assert set(page.table("Modification indices")["group"]) == set(halves.groups)


def test_the_methods_follow_the_fit(gappy, tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "_drawn", lambda *_, **__: Paragraph(""))
    model = lt.FactorAnalysis(syntax=f"{THREE}; g =~ visual + textual + speed", scale_by="marker")
    weights = np.random.default_rng(0).uniform(1, 2, len(gappy))
    fit = model.fit_ml(gappy.assign(x5=-gappy["x5"]), sampling_weights=weights)
    page = Page(fit, tmp_path)
    scaled = f"χ²(24) = {fit.fit_indices['chisq_scaled']:.2f}"
    for words in ("its first loading to 1", "missing at random", "sampling weights", scaled):
        assert words in page.words["model"]
    assert "omega hierarchical" in page.table("Reliability")
    assert "item 'x5' runs against" in page.words["estimates"]
    fit.save(tmp_path / "shared.nc", rows=False)
    shared = Page(lt.load(tmp_path / "shared.nc"), tmp_path)
    assert shared.words["model"] == page.words["model"]
    assert shared.table("Modification indices").equals(page.table("Modification indices"))


@pytest.mark.slow
def test_a_posterior_page(posterior, tmp_path):
    page = Page(posterior, tmp_path)
    assert page.level == "good"
    assert page.titles == ["Standardised loadings"] * 2 + FACTOR_PLOTS
    assert page.table("Priors")["prior"].to_dict() == posterior.priors
    listed = page.table("All parameters in the data's units, with 90% intervals").astype(float)
    noise = posterior.draws["noise_variances"].to_numpy()[..., 7]
    expected = [noise.mean(), noise.std(), *np.quantile(noise, [0.05, 0.95])]
    assert_allclose(listed.loc["noise_variances[7]"], expected, atol=6e-4)
    rhat = page.table("Convergence of the chains")["largest R-hat"].astype(float)
    assert_allclose(rhat, posterior.diagnose().table["max_rhat"], atol=6e-4)
    assert "Posterior predictive checks" in page.tables
    assert re.search("Bayesian inference .Gibbs: 2 chains.* varimax.* R-hat", page.words["model"])
    for name, module in {"latentia": lt, "numpy": np, "matplotlib": matplotlib}.items():
        assert f"{name} {module.__version__}" in page.words["versions"]
    assert platform.python_version() in page.words["versions"]


@pytest.mark.slow
def test_failures_open_the_page(pair, mixture, tmp_path):
    with pytest.warns(lt.LatentiaWarning):
        short = lt.SphericalMixture(2).fit_mcmc(pair, num_samples=10)
    page = Page(short, tmp_path)
    assert page.level == "bad"
    assert page.words["verdict"].count(short.diagnose().reasons[0]) == 1
    page = Page(replace(mixture, converged=False), tmp_path)
    assert page.level == "bad" and "did NOT converge" in page.words["verdict"]


def test_the_data_summary_counts_gaps(iris, tmp_path):
    data = iris.copy()
    data.iloc[:30, 1] = np.nan
    page = Page(lt.FullGaussian().fit_ml(data), tmp_path)
    assert "150 rows and 4 columns, with 30 missing cells (5.0%)" in page.words["data"]
    rows = data.to_numpy()
    rest = [function(rows, axis=0) for function in (np.nanmean, np.nanstd, np.nanmin, np.nanmax)]
    expected = [[150, 120, 150, 150], [0, 30, 0, 0], *rest]
    assert_allclose(page.table("Columns").astype(float).T, expected, atol=6e-4)


@pytest.mark.slow(
    but=[
        "given-titles0-no data",
        "variational-titles2-100 rows and 2 columns",
        "spectral-titles5-100 rows and 2 columns",
    ]
)
@pytest.mark.parametrize(
    ("fit", "titles", "data"),
    [
        ("given", ["Standardised loadings"], "no data"),
        ("mixture", ["Clusters in the spectral projection"], "1,000 rows and 6 columns"),
        ("variational", ["Clusters", "SVI's loss"], "100 rows and 2 columns"),
        ("pca", ["Principal components", "Biplot", "Scree plot"], "150 rows and 4 columns"),
        ("kernel_pca", ["Component scores", "Scree plot"], "150 rows and 4 columns"),
        ("spectral", ["Clusters", "Clusters in the spectral embedding"], "100 rows and 2 columns"),
    ],
)
def test_each_kind_of_result(fit, titles, data, request, tmp_path):
    page = Page(request.getfixturevalue(fit), tmp_path)
    assert page.titles == titles
    assert data in page.words["data"]


def test_results_without_rows(hs, tmp_path):
    moments = lt.Moments.from_covariance(hs.cov(ddof=0), n_obs=301)
    page = Page(lt.PPCA(2).fit_ml(moments), tmp_path)
    assert page.titles == ["Standardised loadings", *FACTOR_PLOTS[2:]]
    assert "share one noise variance" in page.words["model"]
    assert_allclose(page.table("Columns").astype(float).T, [hs.std(ddof=0)], atol=6e-4)
    page = Page(lt.adequacy(moments), tmp_path)
    smc = 1 - 1 / np.linalg.inv(hs.corr()).diagonal()
    assert_allclose(page.table("Each column")["smc"].astype(float), smc, atol=6e-4)


@pytest.mark.slow
def test_many_factors_keep_all_their_strong_columns(tmp_path):
    loadings = np.vstack([np.kron(np.eye(12), np.full((5, 1), 0.8)), np.full((9, 12), 0.01)])
    names = [f"item{j}" for j in range(69)]
    fit = lt.FactorAnalysis(12).with_parameters(pd.DataFrame(loadings, names), 0.36)
    ((_, picture),) = Page(fit, tmp_path).pictures
    assert set(picture.itertext()) & set(names) == set(names[:60])


@pytest.mark.slow
def test_a_long_table_keeps_its_strongest_rows_and_says_so(tmp_path):
    fit = lt.FactorAnalysis(1).with_parameters(
        loadings=np.linspace(0.1, 1, 250)[:, None], noise_variances=np.ones(250), mean=np.zeros(250)
    )
    page = Page(fit, tmp_path)
    assert list(page.table("Standardised loadings").index) == list(map(str, range(50, 250)))
    assert "200 strongest of 250 columns. The table scrolls" in page.words["estimates"]
    assert len(page.table("All estimates in the data's units")) == 250


@pytest.mark.slow
def test_a_page_neither_takes_nor_changes_settings(mixture, tmp_path):
    plain = Page(mixture, tmp_path).source
    mixture.save(tmp_path / "fit.nc", rows=True)
    with matplotlib.style.context(["default", "dark_background", {"text.usetex": True}]):
        settings = dict(matplotlib.rcParams)
        assert Page(lt.load(tmp_path / "fit.nc"), tmp_path).source == plain
        assert dict(matplotlib.rcParams) == settings
    assert not plt.get_fignums()


def test_a_failure_keeps_the_old_page(mixture, tmp_path, monkeypatch):
    path = tmp_path / "page.html"
    path.write_text("old")
    monkeypatch.setattr(figures, "clusters", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        mixture.report(path)
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]


@pytest.mark.slow
def test_a_posteriors_print_loo_and_report_load_neither_jax_nor_scipys_distributions(tmp_path):
    program = f"""
import sys, warnings, latentia as lt
warnings.simplefilter("ignore")
post = lt.GaussianMixture(2).fit_mcmc(lt.load_example("iris"), num_chains=2, num_samples=60)
repr(post), post.loo(), post.report({str(tmp_path / "page.html")!r})
print(*{{"jax", "jaxlib", "numpyro", "scipy.stats"}} & set(sys.modules))
"""
    root = Path(lt.__file__).parents[1]
    done = subprocess.run([sys.executable, "-c", program], cwd=root, capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()) == (0, []), done.stderr
