"""NumPyro's SVI on any model, with minibatches and a stopping rule.

The guide is an independent normal in the coordinates of `whitening`. So it keeps the correlations
of the Laplace approximation, and learns a location and a scale for each direction.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import SVI, Trace_ELBO
from numpyro.primitives import Messenger

from latentia.errors import FitError
from latentia.inference.chains import TRACING, Draws, require_finite
from latentia.inference.whitening import (
    Start,
    Whitening,
    parameters_at,
    potential,
    random_keys,
    whiten_model,
)
from latentia.linalg.compiling import jit
from latentia.models.bound import BoundModel
from latentia.runtime import double_precision, progress_bar

_STEPS_A_CALL = 50
_FIRST_WINDOW = 100
_STEPS_BEFORE_DECAY = 200
# How far the guide's average may move between windows, in its own standard deviations.
_TYPICAL_CHANGE, _LARGEST_CHANGE = 0.05, 0.25


class Approximation(NamedTuple):
    draws: Draws  # one chain
    losses: np.ndarray  # minus the ELBO at each step, up to a constant
    converged: bool


class Minibatches(NamedTuple):
    model: BoundModel  # the same model, with all of its rows as the argument "x"
    size: int


class ScaledLikelihood(Messenger):
    """Weight the site "x", so that some of the rows stand for all."""

    def __init__(self, fn: Any, weight: Any) -> None:
        self.weight = weight
        super().__init__(fn)

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "sample" and msg["name"] == "x":
            msg["scale"] = self.weight * (1.0 if msg["scale"] is None else msg["scale"])


@double_precision()
def run_svi(
    model: BoundModel,
    start: Start,
    *,
    num_samples: int,
    learning_rate: float,
    max_steps: int,
    seed: int,
    minibatches: Minibatches | None = None,
    progress: bool = True,
) -> Approximation:
    """Average the guide over windows of doubling length until two in a row agree.

    With `minibatches`, `model` only sets the coordinates, and may be a cheaper stand-in.
    """
    whitening = whiten_model(model, start)
    rng = np.random.default_rng(seed)
    trained = model if minibatches is None else minibatches.model
    problem: tuple[BoundModel, Whitening, jax.Array] = jax.device_put(
        (trained, whitening, np.float64(learning_rate))
    )
    batches = _batches(minibatches, rng)
    losses: list[float] = []
    window, previous, converged = _FIRST_WINDOW, None, False
    with TRACING, progress_bar(None, "SVI steps", progress) as bar:
        state = jax.device_get(_initial_state(*problem, random_keys(rng, 1)[0], next(batches)))
        while not converged and len(losses) < max_steps:
            steps = min(window, max_steps - len(losses))
            total = np.zeros((2, len(whitening.mode)))
            for done in range(0, steps, _STEPS_A_CALL):
                count = min(_STEPS_A_CALL, steps - done)
                state, summed, new = jax.device_get(_advance(*problem, state, next(batches), count))
                _require_finite_loss(new[:count], summed, len(losses), learning_rate)
                losses.extend(new[:count])
                total += summed
                bar.update(count)
            guide = total / steps
            # A guide that ends far worse than the Laplace approximation it began as has run away.
            sane = np.median(losses[-steps:]) < losses[0] + len(guide[0]) + 5 * np.std(
                losses[-steps:]
            )
            converged = bool(sane and previous is not None and _settled(previous, guide))
            window, previous = 2 * window, guide
    u = guide[0] + np.exp(guide[1]) * rng.standard_normal((1, num_samples, guide.shape[1]))
    parameters = parameters_at(model, whitening, u)
    require_finite(parameters, f"learning_rate={learning_rate:g} is probably too large.")
    rows = "all rows" if minibatches is None else f"minibatches of {minibatches.size:,} rows"
    how = f"SVI: {len(losses):,} steps on {rows}, then {num_samples:,} draws from the guide"
    return Approximation(Draws(parameters, {}, how), np.array(losses), converged)


def _settled(before: np.ndarray, after: np.ndarray) -> bool:
    change = np.abs(after - before)
    change[0] /= np.exp(np.clip(after[1], -50, 50))
    return np.sqrt(np.mean(change**2)) < _TYPICAL_CHANGE and change.max() < _LARGEST_CHANGE


def _require_finite_loss(losses: np.ndarray, guide: np.ndarray, done: int, rate: float) -> None:
    if not (np.isfinite(losses).all() and np.isfinite(guide).all()):
        step = done + int(np.argmin(np.append(np.isfinite(losses[:-1]), False))) + 1
        raise FitError(
            f"SVI's loss is not finite at step {step}. The likely cause is too large a "
            f"learning rate (learning_rate={rate:g}); try a smaller one, or fit_mcmc."
        )


def _batches(minibatches: Minibatches | None, rng: np.random.Generator) -> Iterator[Any]:
    """Row numbers for the steps of each call. Whole shuffled passes let batch noise cancel."""
    waiting = np.empty(0, int)
    while True:
        if minibatches is None:
            yield None
            continue
        needed = _STEPS_A_CALL * minibatches.size
        while len(waiting) < needed:
            waiting = np.append(waiting, rng.permutation(len(minibatches.model.arguments["x"])))
        yield waiting[:needed].reshape(_STEPS_A_CALL, -1)
        waiting = waiting[needed:]


def _svi(model: BoundModel, whitening: Whitening, learning_rate: Any) -> SVI:
    size = len(whitening.mode)

    def paired_model(rows: Any) -> None:
        batch: Any = model
        if rows is not None:
            x = model.arguments["x"]
            batch = ScaledLikelihood(model.with_arguments(x=x[rows]), len(x) / len(rows))
        location = numpyro.param("location", jnp.zeros(size))
        offset = numpyro.sample("offset", dist.ImproperUniform(dist.constraints.real, (), (size,)))
        # An antithetic pair: the same ELBO, with far less noise in its gradient.
        pair = jnp.stack([location + offset, location - offset])
        numpyro.factor("posterior", -jax.vmap(partial(potential, batch, whitening))(pair).mean())

    def guide(rows: Any) -> None:
        scale = jnp.exp(numpyro.param("log_scale", jnp.zeros(size)))
        numpyro.sample("offset", dist.Normal(0.0, scale, validate_args=False).to_event(1))

    optimiser = numpyro.optim.Adam(lambda i: learning_rate / jnp.sqrt(1 + i / _STEPS_BEFORE_DECAY))
    return SVI(paired_model, guide, optimiser, Trace_ELBO())


@jit()
def _initial_state(model: BoundModel, whitening: Whitening, rate: Any, key: Any, rows: Any) -> Any:
    return _svi(model, whitening, rate).init(key, None if rows is None else rows[0])


@jit()
def _advance(
    model: BoundModel, whitening: Whitening, rate: Any, state: Any, rows: Any, count: Any
) -> Any:
    def batch(i: Any) -> Any:
        return None if rows is None else rows[i]

    svi = _svi(model, whitening, rate)
    svi.init(state.rng_key, batch(0))  # `update` needs what `init` learns about the parameters.

    def step(i: Any, carried: Any) -> Any:
        state, loss = svi.update(carried[0], batch(i))
        found = svi.get_params(state)
        summed = carried[1] + jnp.stack([found["location"], found["log_scale"]])
        return state, summed, carried[2].at[i].set(loss)

    empty = jnp.zeros((2, len(whitening.mode))), jnp.zeros(_STEPS_A_CALL)
    return jax.lax.fori_loop(0, count, step, (state, *empty))
