"""What JAX is asked for: the caller's device in every thread, and products in full precision."""

import os
import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params
from numpyro import handlers
from numpyro.infer.util import log_density

from latentia import baselines, models

ON_THE_SECOND_DEVICE = """
import threading
import jax, jax.numpy as jnp, numpy as np
from latentia import runtime
from latentia.inference.chains import collect
runtime.core_count = lambda: 2
both = threading.Barrier(2)
def device(_):
    both.wait(60)
    return jnp.ones(1).device.id
def chain():
    while True:
        yield {"device": np.array([jnp.ones(1).device.id])}
with jax.default_device(jax.devices()[1]):
    assert runtime.map_in_threads(device, range(2)) == [1, 1]
    assert (collect([chain(), chain()], 3)["device"] == 1).all()
assert runtime.map_in_threads(device, range(2)) == [0, 0]
"""


@pytest.mark.slow
def test_the_callers_default_device_reaches_every_thread():
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", ON_THE_SECOND_DEVICE], check=True, env=os.environ | flags)


def precisions(jaxpr):
    """Of every matrix product, however deeply it is nested."""
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            yield equation.params["precision"]
        for inner in jaxprs_in_params(equation.params):
            yield from precisions(inner)


def with_gradient(function):
    def total(x):
        return sum(leaf.sum() for leaf in jax.tree.leaves(function(x)))

    return jax.value_and_grad(total)


ROWS = np.random.default_rng(0).normal(size=(12, 5)).astype(np.float32)
ANSWERS = (ROWS > 0) * 1.0
FUNCTIONS = {
    "principal_axes": lambda x: baselines.principal_axes(x, 2),
    "project": lambda x: baselines.project(x, x[0], x[:2]),
    "rbf_kernel": lambda x: baselines.rbf_kernel(x, x, 0.5),
    "kernel_axes": lambda x: baselines.kernel_axes(baselines.linear_kernel(x, x), 2),
    "condition": lambda x: models.condition(x[0], x[:5], [0, 1], x[:, :2]),
    "latent_posterior": lambda x: models.latent_posterior(x, x[:2].T, x[2]),
    "membership": lambda x: models.membership_probabilities(x, jnp.ones(2) / 2, x[:2], 1.0),
}
MODELS = {
    "factors": partial(models.factor_model, ROWS, 2),
    "factors with gaps": partial(models.factor_model, ROWS, 2, gaps=True, tails="student"),
    "paths": partial(
        models.path_model, ROWS[:, :4], "f =~ a + b + c; f ~ m; m ~ w", predictors=ROWS[:, 4:]
    ),
    "spheres": partial(models.mixture_model, ROWS, 2),
    "low rank": partial(models.mixture_model, ROWS, 2, covariance="factor", n_factors=1),
    "items": partial(models.ordinal_model, ANSWERS, [2] * 5, 2),
}
HIGHEST = {(jax.lax.Precision.HIGHEST,) * 2}


@pytest.mark.slow(but=["principal_axes", "kernel_axes"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_and_their_gradients_ask_for_full_precision(name):
    assert set(precisions(jax.make_jaxpr(with_gradient(FUNCTIONS[name]))(ROWS))) == HIGHEST


@pytest.mark.slow(but=["low rank", "items"])
@pytest.mark.parametrize("name", MODELS)
def test_models_and_their_gradients_ask_for_full_precision(name):
    def draw():
        sites = handlers.trace(handlers.seed(MODELS[name], 0)).get_trace()
        drawn = (site for site in sites.values() if site["type"] == "sample")
        return {site["name"]: site["value"] for site in drawn if not site["is_observed"]}

    density = with_gradient(lambda values: log_density(MODELS[name], (), {}, values)[0])
    assert set(precisions(jax.make_jaxpr(lambda: density(draw()))())) == HIGHEST


def test_a_precision_that_the_user_chose_is_kept():
    with jax.default_matmul_precision("tensorfloat32"):
        program = jax.make_jaxpr(FUNCTIONS["project"])(ROWS)
    assert set(precisions(program)) == {(jax.lax.Precision.HIGH,) * 2}
