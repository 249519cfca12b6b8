"""Each command gives what the same call gives in Python, whole or streamed."""

import inspect
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import latentia as lt
from latentia.cli import inputs
from latentia.data.files import delimited, typed
from latentia.data.files.reader import TableFile
from tests import reference
from tests.cli.conftest import SCORES

# Shares of each column's variance that two factors leave unexplained in `X`.
UNIQUENESSES = [0.3545, 0.4952, 0.3116, 0.3087, 0.4105, 0.5356]


def read_scores(name="s.csv"):
    return pd.read_csv(name, index_col=0)


def test_factor(run, table):
    result = run("factor x.csv --factors 2 --rotation Promax --json --scores s.csv --save f.nc")
    fit = lt.FactorAnalysis(2, rotation="promax").fit_ml(table)
    assert result.err == "" and result.json["columns"] == list("abcdef")
    assert_allclose(result.json["uniquenesses"], UNIQUENESSES, atol=1e-4)
    assert_allclose(result.json["loadings"], fit.loadings, atol=1e-8)
    assert result.json["fit_indices"]["df"] == 4
    assert_allclose(read_scores(), fit.transform(table), atol=1e-8)
    assert read_scores().index.name == "line" and read_scores().index[0] == 2
    assert_allclose(lt.load("f.nc").loadings, result.json["loadings"], rtol=0)

    run("factor x.csv --factors 2 --rotation promax --scores s.csv --score-method bartlett")
    assert_allclose(read_scores(), fit.transform(table, method="bartlett"), atol=1e-8)


def test_text_output_and_each_warning_once(run):
    result = run("factor", [SCORES], "--factors 3 --scores s.csv")
    assert result.status == 0 and "301 rows" in result.out and "warning" not in result.out.lower()
    school, identifier = result.err.splitlines()
    assert "'school' holds text" in school and "'id' looks like a row number" in identifier
    assert list(pd.read_csv("s.csv"))[:2] == ["id", "school"]


def test_ppca(run, table):
    found = run("factor x.csv --factors 2 --ppca --json").json
    noise = np.linalg.eigvalsh(table.cov(ddof=0))[:4].mean()
    assert_allclose(found["noise_variances"], np.full(6, noise))


def test_a_confirmatory_model(run):
    Path("m.txt").write_text(
        "visual =~ x1 + x2 + x3\nverbal =~ x4 + x5 + x6\nspeed =~ x7 + x8 + x9\n"
    )
    result = run("factor", [SCORES], "--model m.txt --json")
    # As lavaan's tutorial prints it.
    assert result.json["fit_indices"]["chisq"] == pytest.approx(85.306, abs=1e-3)
    assert result.err == "" and result.json["loadings"][0][1:] == [0, 0]


def test_a_matrix_with_its_sample_size(run, table):
    table.corr().where(np.tri(6, dtype=bool)).to_csv("r.csv")
    lines = Path("r.csv").read_text().splitlines()
    Path("ragged.csv").write_text("\n".join(line.rstrip(",") for line in lines))
    for name in ("r.csv", "ragged.csv"):
        result = run(f"factor {name} --n-obs 200 --factors 2 --json")
        assert result.err == "" and result.json["n_obs"] == 200
        assert_allclose(result.json["uniquenesses"], UNIQUENESSES, atol=1e-4)
    part = run("pca r.csv --n-obs 200 --columns e,a,b --components all --json").json
    variances = np.linalg.eigvalsh(table[["e", "a", "b"]].corr())[::-1]
    assert_allclose(part["explained_variance_ratio"], variances / 3)
    for columns in ("", "--columns a:d"):
        run("factor r.csv --factors 1", columns).assert_refused("--n-obs", 1)


def test_a_matrix_as_a_journal_prints_it(run):
    lines = ["Scale,M,SD,1,2,3", "1. a,3,2,.8", "2. b,4,1,.5**,.7", "3. c,5,3,.4*,.3,.9"]
    Path("t.csv").write_text("\n".join(lines))
    covariance = np.array([[4, 1, 2.4], [1, 1, 0.9], [2.4, 0.9, 9]])
    command = "pca t.csv --n-obs 100 --components all --json"
    assert "--diagonal reliabilities to confirm" in run(command).err
    result = run(command, "--diagonal reliabilities")
    assert result.err == "" and result.json["columns"] == list("abc")
    shares = np.linalg.eigvalsh(covariance)[::-1] / 14
    assert_allclose(result.json["explained_variance_ratio"], shares)
    run("pca t.csv").assert_refused("--n-obs", 1)


@pytest.mark.parametrize(
    "levels",
    [
        ["--levels", 'low,"so, so",high'],
        ["--levels", "a:c=low", '"so, so"', "high", "--levels", 'd:f=low,"so, so",high'],
        ["--levels", 'low=1,"so, so=2"', "--levels", "high=3"],
    ],
)
def test_answers_in_words(run, table, levels):
    codes = (table + 2).round().clip(1, 3)
    codes.replace({1: "low", 2: "so, so", 3: "high"}).to_csv("w.csv", index=False)
    run("pca w.csv").assert_refused("--levels", 1)
    assert_allclose(run("pca w.csv --json", levels).json["mean"], codes.mean())


def test_a_header_of_two_lines_and_advice_by_column(run, table):
    table.iloc[:4, 0], table["f"] = 98, table.f * 100
    Path("h.csv").write_text("u,,,v,,\n1,2,3,1,2,3\n" + table.to_csv(index=False, header=False))
    command = "factor h.csv --factors 1 --header 1,2 --json"
    run(command).assert_refused("--missing 'u 1=98'", 1)
    result = run(command, ["--missing", "u 1=98"])
    assert result.json["columns"] == ["u 1", "u 2", "u 3", "v 1", "v 2", "v 3"]


def test_a_published_matrix(run):
    path = str(reference.path("data/ability_cov.csv"))
    found = run("factor", [path], "--n-obs 112 --factors 2 --json").json
    # As R's factanal prints them.
    assert_allclose(found["uniquenesses"], [0.455, 0.589, 0.218, 0.769, 0.052, 0.334], atol=1e-3)


@pytest.mark.slow
def test_choosing_the_count(run, table, blobs):
    found = run("factor x.csv --factors auto --json").json
    assert found["selection"]["best"] == 2
    assert_allclose(found["uniquenesses"], UNIQUENESSES, atol=1e-4)
    found = run("cluster b.csv --clusters 1:3 --json").json
    assert found["selection"]["best"] == 2 and len(found["selection"]["table"]) == 3
    assert "bic" in run("factor x.csv --factors 1:3").out.lower()


def test_a_warning_of_the_chosen_fit_is_given_once(run):
    Path("r.csv").write_text("a,b,c\n1,.8,.7\n.8,1,.4\n.7,.4,1\n")
    assert run("factor r.csv --n-obs 100").err.count("Heywood") == 1


@pytest.mark.slow
def test_noise_has_no_factors(run):
    pd.DataFrame(np.random.default_rng(0).normal(size=(200, 6))).to_csv("n.csv", index=False)
    found = run("factor n.csv --json --scores s.csv").json
    assert found["selection"]["best"] == 0 and found["loadings"] == [[]] * 6
    assert len(read_scores()) == 200


@pytest.mark.slow
def test_mcmc_follows_its_seed_and_options(run, table):
    command = "factor x.csv --factors 2 --method mcmc --chains 2 --samples 500 --json --seed"
    first, again, other = (run(command, seed, "--save p.nc").json for seed in "112")
    assert first == again and first["loadings"] != other["loadings"]
    assert_allclose(first["uniquenesses"], UNIQUENESSES, atol=0.04)
    assert lt.load("p.nc").draws["loadings"].shape == (2, 500, 6, 2)


def test_svi_gets_its_options(run, table, monkeypatch):
    signature, calls = inspect.signature(lt.FactorAnalysis.fit_svi), []

    def record(model, data, **options):  # compiling SVI would double this file's time
        signature.bind(model, data, **options)
        calls.append(options)
        return model.fit_ml(data)

    monkeypatch.setattr(lt.FactorAnalysis, "fit_svi", record)
    options = "--batch-size 50 --learning-rate 0.1 --max-steps 20 --samples 9 --seed 3"
    assert run("factor x.csv --factors 2 --method svi", options).status == 0
    assert calls == [
        {"batch_size": 50, "learning_rate": 0.1, "max_steps": 20, "num_samples": 9, "seed": 3}
    ]


def test_a_fit_that_did_not_converge_says_so(run, table):
    result = run("factor x.csv --factors 2 --max-iter 1 --json")
    assert result.json["converged"] is False and result.err.count("Raise --max-iter") == 1


def test_an_unknown_count_of_clusters(run, blobs):
    short = "--unknown-count --clusters 1:4 --samples 10 --warmup 40 --thin 1"
    found = run(f"cluster b.csv {short} --covariance spherical --json --scores s.csv").json
    assert found["n_clusters"] == 2 and "count_probabilities" in found and "selection" not in found
    assert list(pd.read_csv("s.csv"))[-1] == "probability_1"
    for wrong in ("--clusters 3", "--method ml", "--covariance auto", "--goal prediction"):
        assert run(f"cluster b.csv --unknown-count {wrong}").status == 2


def test_cluster(run, blobs, y):
    found = run("cluster b.csv --clusters 2 --covariance spherical --json --scores s.csv").json
    assert_allclose(sorted(found["variances"]), [0.7219, 0.9809], atol=1e-4)
    scores = read_scores()
    assert list(scores) == ["cluster", "probability_0", "probability_1"]
    assert abs(np.corrcoef(scores.cluster, y)[0, 1]) == pytest.approx(1)
    shared = run("cluster b.csv --clusters 2 --covariance spherical --shared --json").json
    assert_allclose(shared["variances"], np.mean(found["variances"]), rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["spectral --neighbors 12", "projection", "mcmc"])
def test_other_ways_to_cluster(run, blobs, y, method):
    assert run("cluster b.csv --clusters 2 --scores s.csv --method", method).status == 0
    assert abs(np.corrcoef(read_scores().cluster, y)[0, 1]) == pytest.approx(1)


def test_scaling_undoes_units_and_is_recorded(run, blobs):
    (blobs * [1e3, 1] + [1e6, 0]).to_csv("units.csv", index=False)
    found = run(
        "cluster units.csv --clusters 2 --covariance spherical --scale --json --save f.nc"
    ).json
    fit = lt.SphericalMixture(2).fit_ml((blobs - blobs.mean()) / blobs.std())
    assert_allclose(found["means"], fit.means, atol=1e-8)
    assert_allclose(found["scaling"]["sd"], blobs.std() * [1e3, 1])
    assert "scaled" in lt.load("f.nc").warnings[-1]
    blobs.assign(w=0.1).to_csv("flat.csv", index=False)
    run("cluster flat.csv --clusters 2 --scale").assert_refused("Column 'w' is constant", 1)


def test_pca(run, table):
    found = run("pca x.csv --json").json
    assert_allclose(found["explained_variance"], [1.9700, 1.8235], atol=1e-4)
    found = run("pca x.csv --scale --components 0.5 --whiten --json --scores s.csv").json
    assert_allclose(found["explained_variance"], np.linalg.eigvalsh(table.corr())[:3:-1])
    assert_allclose(read_scores().std(), 1)


def test_kernel_pca(run, table):
    found = run("kernel-pca x.csv --gamma 0.1 --components 3 --json --scores s.csv").json
    rows, centring = table.to_numpy(), np.eye(200) - 1 / 200
    kernel = np.exp(-0.1 * ((rows[:, None] - rows) ** 2).sum(axis=2))
    assert_allclose(found["eigenvalues"], np.linalg.eigvalsh(centring @ kernel @ centring)[:-4:-1])
    assert_allclose(read_scores(), found["scores"])
    pd.DataFrame(kernel).add_prefix("r").to_csv("k.csv", index=False)
    given = run("kernel-pca k.csv --kernel precomputed --components 3 --json").json
    assert_allclose(given["eigenvalues"], found["eigenvalues"])


def test_report(run, table):
    table.assign(note="<b>").to_csv("x.csv", index=False)
    assert run("pca x.csv --report r.html").status == 0
    page = Path("r.html").read_text(encoding="utf-8")
    assert "PC1" in page and "holds text" in page


def test_options_about_the_file(run, table):
    table.iloc[0, 0] = -99
    text = table.to_csv(sep="\t", decimal=",", index=False, header=False)
    Path("odd.txt").write_bytes(f"Année\n{text}fin\n".encode("cp850"))
    options = "--separator tab --decimal , --encoding cp850 --header none --skip 1,202"
    found = run("factor odd.txt --factors 2 --json --missing V1=-99 --row-labels v6", options).json
    assert found["columns"] == ["V1", "V2", "V3", "V4", "V5"]
    assert found["mean"][0] == pytest.approx(table.a[1:].mean(), abs=0.01)


@pytest.fixture
def large(monkeypatch):
    """Make every file count as large, and come in several blocks."""
    monkeypatch.setattr(inputs, "STREAM_ABOVE_BYTES", 0)
    monkeypatch.setattr(delimited, "BLOCK_CELLS", 1)
    monkeypatch.setattr(typed, "BLOCK_CELLS", 400)


@pytest.mark.slow
@pytest.mark.parametrize(
    "command, key",
    [
        ("factor x.csv --factors 2", "loadings"),
        ("factor x.csv --factors 1:3", "loadings"),
        ("factor x.parquet --factors 2 --ppca --scale", "loadings"),
        ("factor x.csv --model u=~a+b+c;g=~d+e+f", "loadings"),
        ("pca x.csv --scale", "components"),
        ("cluster b.csv --clusters 2 --scale", "means"),
    ],
)
def test_a_large_file_is_never_held_whole(run, table, blobs, large, monkeypatch, command, key):
    table.to_parquet("x.parquet")
    whole = run(command, "--json --scores whole.csv --no-stream").json
    monkeypatch.delattr(TableFile, "read")
    streamed = run(command, "--json --scores s.csv").json
    assert_allclose(streamed[key], whole[key], atol=1e-6)
    pd.testing.assert_frame_equal(read_scores(), read_scores("whole.csv"), atol=1e-6)


@pytest.mark.slow(but=["1:2"])
@pytest.mark.parametrize("options", ["2", "1:2", "2 --stream", "1:2 --stream --scale"])
def test_a_large_file_with_gaps(run, table, large, options, monkeypatch):
    table.iloc[150, 2] = np.nan
    table.to_csv("x.csv", index=False)
    parse, passes = TableFile.__iter__, []
    monkeypatch.setattr(TableFile, "__iter__", lambda file: passes.append(1) or parse(file))
    found = run("factor x.csv --json --factors", options).json
    expected = lt.FactorAnalysis(2).fit_ml(table).standardized_loadings
    assert_allclose(found["standardized_loadings"], expected, atol=1e-4)
    assert len(passes) <= 2


@pytest.mark.slow(but=["--model u=~a+b+c;g=~d+e+f --scale-by variance"])
@pytest.mark.parametrize(
    "options",
    ["--factors 1:3", "--factors 2 --stream", "--model u=~a+b+c;g=~d+e+f --scale-by variance"],
)
def test_student_tails(run, table, options):
    table /= np.sqrt(np.random.default_rng(1).gamma(2, 1 / 2, (200, 1)))
    table.to_csv("x.csv", index=False)
    found = run("factor x.csv --json --tails student", options).json
    named = {"factors": {"f": [*"abc"], "g": [*"def"]}} if "model" in options else {}
    expected = lt.FactorAnalysis(2, tails="student", **named).fit_ml(table)
    assert found["tail_df"] == pytest.approx(expected.tail_df, rel=1e-3)
    assert_allclose(found["loadings"], expected.loadings, atol=1e-3)


def test_a_gross_row_points_to_the_flag(run, table):
    table.iloc[3] = 50
    table.to_csv("x.csv", index=False)
    assert "--tails student" in run("factor x.csv --factors 1").err


@pytest.mark.slow(but=["cluster --clusters 1:2 --covariance spherical --scale-means"])
@pytest.mark.parametrize(
    ("command", "key"),
    [
        ("factor --factors 1:3 --scale", "loadings"),
        ("factor --factors 2 --stream", "loadings"),
        ("factor --model u=~a+b+c;g=~d+e+f", "loadings"),
        ("pca", "components"),
        ("pca --stream --scale", "explained_variance"),
        ("cluster --clusters 1:2 --covariance spherical --scale", "means"),
        ("cluster --clusters 1 --scale --stream --columns a:c", "variances"),
    ],
)
def test_weights_give_the_repeated_rows(run, table, command, key):
    counts = np.arange(200) % 3
    table.assign(Count=counts).iloc[:, [0, 6, 1, 2, 3, 4, 5]].to_csv("counted.csv", index=False)
    table.loc[table.index.repeat(counts)].to_csv("repeated.csv", index=False)
    name, _, options = command.partition(" ")
    weighted = run(name, "counted.csv --json --weights count --scores s.csv", options).json
    repeated = run(name, "repeated.csv --json", options).json
    assert weighted["columns"] == repeated["columns"] and len(pd.read_csv("s.csv")) == 200
    np.testing.assert_allclose(weighted[key], repeated[key], atol=1e-3)


def test_weights_that_look_like_row_numbers(run, table):
    table.assign(n=np.arange(1, 201))[["n", *table]].to_csv("counted.csv", index=False)
    found = run("pca counted.csv --json --weights n").json
    assert (found["n_obs"], found["columns"]) == (20_100, list(table))
    run("pca counted.csv --weights m").assert_refused("no column 'm'", 1)
    run("pca counted.csv --weights a").assert_refused("not negative", 1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
def test_the_goal_of_a_count(run, blobs):
    found = run("cluster b.csv --clusters 1:3 --covariance spherical --goal prediction --json")
    found = found.json["selection"]
    expected = lt.select(lt.SphericalMixture, blobs, [2], goal="prediction").table.loc[2, "elpd"]
    assert found["rule"] == "held-out density"
    assert found["table"][1]["elpd"] == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("options", ["", "--stream", "--scale"])
def test_easy_and_hard_items_have_one_factor(run, options):
    rng = np.random.default_rng(1)
    right = rng.normal(size=(1200, 1)) + 0.6 * rng.normal(size=(1200, 8)) > [-1.3, 1.3] * 4
    pd.DataFrame(right * 1).add_prefix("q").to_csv("test.csv", index=False)
    result = run("factor test.csv --json", options)
    assert result.json["selection"]["best"] == 1 and "--ordinal takes them" in result.err
