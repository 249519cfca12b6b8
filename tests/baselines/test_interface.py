"""What the three methods share, and the pure functions."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.metrics.pairwise import rbf_kernel

import latentia as lt
from latentia import baselines

every_model = pytest.mark.parametrize(
    "model",
    [
        lt.PCA(scale=True, whiten=True),
        lt.KernelPCA(),
        lt.KernelPCA(kernel="poly", degree=2, rank=20),
        lt.SpectralClustering(),
        lt.SpectralClustering(gamma=0.3),
    ],
    ids=["pca", "kernel", "cholesky", "neighbours", "rbf"],
)


@pytest.fixture
def frame(X):
    return pd.DataFrame(X, index=[f"r{i}" for i in range(200)], columns=list("abcdef"))


def outputs(fit, rows):
    if hasattr(fit, "predict"):
        return fit.predict(rows).to_frame()
    return fit.transform(rows).join(fit.reconstruction_error(rows))


@pytest.mark.slow
@every_model
def test_saved_and_pickled_fits_predict_the_same(model, frame, tmp_path):
    fit, new = model.fit(frame), frame[:20] + 0.1
    fit.save(tmp_path / "fit.nc", rows=True)
    for copy in (lt.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        assert_frame_equal(outputs(copy, new), outputs(fit, new), check_exact=True)
        assert repr(copy) == repr(fit)
    assert fit._json()["n_obs"] == 200


@every_model
def test_new_rows_are_matched_by_name_and_checked(model, frame):
    fit, new = model.fit(frame), frame[:20] + 0.1
    expected = outputs(fit, new)
    assert list(expected.index) == list(new.index)
    assert_frame_equal(outputs(fit, new.iloc[:, ::-1]), expected)
    assert_frame_equal(outputs(fit, new[3:4]), expected[3:4])
    for bad, message in [(new.drop(columns="b"), "missing: 'b'"), (new.assign(a=np.nan), "cells")]:
        with pytest.raises(lt.DataError, match=message):
            outputs(fit, bad)


@every_model
def test_bad_tables_are_refused(model, frame):
    for bad, message in [
        (frame.assign(c=np.inf), "Infinite.*'r0'.*'c'"),
        (frame.assign(c="text"), "'c' is not numeric"),
        (frame.assign(c=pd.array([pd.NA] * 200, "Float64")), "missing.*'c'"),
        (frame["a"].to_numpy(), "2-D"),
        (frame[:0], "2-D"),
        (frame * 1e200, "larger units"),
        (frame * 1e-200, "smaller units"),
    ]:
        with pytest.raises(lt.DataError, match=message):
            model.fit(bad)


@every_model
def test_a_fit_owns_its_data_and_the_next_compiles_nothing(model, X, compilations):
    fit, new = model.fit(X), X[:20] + 0.1
    expected = outputs(fit, new)
    compilations.clear()
    X *= 2
    outputs(model.fit(X), new[:9])
    assert not compilations
    assert_frame_equal(outputs(fit, new), expected)
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lt.PCA, {"n_components": 1.5}, "share"),
        (lt.PCA, {"n_components": True}, "whole number"),
        (lt.PCA, {"scale": "no"}, "True or False"),
        (lt.PCA, {"n_components": 0.5, "solver": "randomized"}, "whole number"),
        (lt.KernelPCA, {"kernel": "sigmoid"}, "one of"),
        (lt.KernelPCA, {"gamma": 0}, "above 0"),
        (lt.KernelPCA, {"degree": 2}, "degree has no effect"),
        (lt.KernelPCA, {"solver": "dense", "rank": 9}, "rank has no effect"),
        (lt.KernelPCA, {"rank": 1}, "at least 2"),
        (lt.SpectralClustering, {"gamma": 1, "n_neighbors": 3}, "gamma has no effect"),
    ],
)
def test_options_are_checked_and_never_ignored(model, options, message):
    with pytest.raises(ValueError, match=message):
        model(**options)


@pytest.mark.slow
def test_pure_functions_compose_with_jit_and_vmap(X):
    def everything(x):
        mean, components, _ = baselines.principal_axes(x, 2)
        rebuilt = baselines.reconstruct(baselines.project(x, mean, components), mean, components)
        matrix = baselines.rbf_kernel(x, x, 0.2)
        axes = baselines.kernel_axes(matrix, 2)
        new = baselines.center_kernel(baselines.rbf_kernel(x + 1, x, 0.2), matrix.mean(axis=0))
        return rebuilt, new @ axes.coefficients, baselines.laplacian_eigenpairs(matrix, 3).values

    batch = np.stack([X, X**3 / 9])
    with jax.enable_x64(True):
        results = [np.asarray(part) for part in jax.jit(jax.vmap(everything))(batch)]
    for x, rebuilt, scores, values in zip(batch, *results):
        pca, matrix = lt.PCA().fit(x), rbf_kernel(x, gamma=0.2)
        assert_allclose(rebuilt, pca.inverse_transform(pca.transform(x)), atol=1e-10)
        assert_allclose(scores, lt.KernelPCA(gamma=0.2).fit(x).transform(x + 1), atol=1e-10)
        roots = np.sqrt(matrix.sum(axis=1))
        expected = np.linalg.eigvalsh(np.eye(200) - matrix / np.outer(roots, roots))
        assert_allclose(values, expected[:3], atol=1e-12)
