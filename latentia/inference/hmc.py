"""Hamiltonian Monte Carlo with paths of random length, on any NumPyro model.

Where whitening makes a posterior nearly a standard normal, a quarter of an orbit gives a fresh
draw. NUTS's search for that length then costs more steps, and far more compiling, than it saves.
"""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import log_ndtr, ndtr

from latentia.inference.chains import (
    Arrays,
    Chain,
    Draws,
    Run,
    collect,
    describe_run,
    require_finite,
)
from latentia.inference.convergence import draws_for_one
from latentia.inference.whitening import (
    Start,
    Whitening,
    parameters_at,
    potential,
    potential_at,
    starting_points,
    whiten_model,
)
from latentia.linalg.arrays import Array
from latentia.linalg.compiling import jit
from latentia.models.bound import BoundModel
from latentia.runtime import blas_threads_for, double_precision

DEFAULT_WARMUP = 250
_REJECTIONS = 0.15  # the share that the step size is tuned to
_TIMES = (1.0, 2.6)  # of a path; an orbit of the standard normal takes 2 pi
_LARGEST_STEP, _MOST_STEPS = 1.0, 255
_FINE_PATHS = 0.05  # the share with a third of the step, to get in and out of tight corners
_DIVERGENT = 1_000.0
_RERUNS, _DRAWS_TO_JUDGE = 3, 500
_LONGEST_TIME, _LARGEST_RHAT = 4.0, 1.009
_MOST_PATHS_A_CALL, _SECONDS_A_CALL = 256, 0.25


class _Place(NamedTuple):
    u: Array
    potential: Array
    gradient: Array


class _Variates(NamedTuple):
    """For each path."""

    momentum: Array
    time: Array
    fineness: Array
    slack: Array  # the rise in energy that it survives
    gain: Array  # of the step size's tuning; 0 after the warm-up


@double_precision()
def run_hmc(
    model: BoundModel,
    start: Start,
    run: Run,
    chain_starts: Sequence[Arrays],
    aligned: Callable[[Arrays], Arrays],
    patient: bool,
) -> Draws:
    """A `patient` run that diverges or mixes slowly becomes the warm-up of a more careful one."""
    whitening, rng = whiten_model(model, start), np.random.default_rng(run.seed)
    points = starting_points(model, whitening, run.num_chains, chain_starts, rng)
    sampler, thin = _Sampler(model, whitening, points, rng, run.progress), run.thin or 1
    warmup = DEFAULT_WARMUP if run.num_warmup is None else run.num_warmup
    for count in (warmup // 5, 3 * warmup // 5):
        if count:
            sampler.reshape(sampler.tune(count), count // 4)
    last, used = warmup - warmup // 5 - 3 * warmup // 5, warmup
    for reruns_left in reversed(range(1 + _RERUNS * patient)):
        if last:
            sampler.tune(last)
        stats = sampler.draw(run.num_samples, thin)
        parameters = aligned(parameters_at(model, sampler.whitening, stats["u"]))
        require_finite(parameters, "The priors are probably far from the scale of the data.")
        if not (reruns_left and last) or run.num_samples < _DRAWS_TO_JUDGE:
            break
        watched = [values.reshape(*values.shape[:2], -1) for values in parameters.values()]
        spacing, rhat = draws_for_one(np.concatenate(watched, axis=-1))
        slow, diverged = spacing > _LONGEST_TIME or rhat > _LARGEST_RHAT, stats["diverging"].any()
        if not (slow or diverged):
            break
        sampler.reshape(stats)
        sampler.rejections /= 4 if diverged else 2
        sampler.length *= 2 if slow else 1
        used += run.num_samples * thin + last
    del stats["u"], stats["gradient"]
    return Draws(parameters, stats, describe_run("HMC", run.num_chains, used, run.num_samples))


class _Sampler:
    """Chains that share their coordinates and their step size."""

    def __init__(
        self,
        model: BoundModel,
        whitening: Whitening,
        points: np.ndarray,
        rng: np.random.Generator,
        progress: bool,
    ) -> None:
        self.model, self.whitening, self.points = jax.device_put(model), whitening, points
        self.rng, self.progress = rng, progress
        self.step, self.length, self.rejections = 0.7 * points.shape[1] ** -0.25, 1.0, _REJECTIONS

    def draw(self, count: int, thin: int = 1, tuning: bool = False) -> Arrays:
        whitening, total = jax.device_put(self.whitening), count * thin
        chains = [
            self._chain(whitening, point, rng, total, tuning)
            for point, rng in zip(self.points, self.rng.spawn(len(self.points)))
        ]
        found = collect(chains, count, thin=thin, progress=self.progress)
        self.points = found["u"][:, -1]
        return found

    def tune(self, count: int) -> Arrays:
        found = self.draw(count, tuning=True)
        self.step = np.exp(np.log(found["step_size"][:, count // 2 :]).mean())
        return found

    def reshape(self, found: Arrays, skip: int = 0) -> None:
        """New coordinates, in which the draws and their gradients have the same covariance.

        For a normal posterior they are exact, however few and correlated the draws.
        """
        (_, mode, root), size = self.whitening, self.points.shape[1]
        draws, gradients = (found[name][:, skip:].reshape(-1, size) for name in ("u", "gradient"))
        if root.ndim == 1 or len(draws) < 2 * size:
            return
        with blas_threads_for(size):
            spread, stiffness = (
                np.atleast_2d(np.cov(own.T)) + size / len(own) * np.eye(size)
                for own in (draws, gradients)
            )
            half = np.linalg.cholesky(stiffness)
            values, axes = np.linalg.eigh(half.T @ spread @ half)
            change, centre = np.linalg.solve(half.T, axes * values**0.25), draws.mean(axis=0)
            self.whitening = self.whitening._replace(mode=mode + root @ centre, root=root @ change)
            self.points = np.linalg.solve(change, (self.points - centre).T).T

    def _chain(
        self, whitening: Whitening, u: np.ndarray, rng: np.random.Generator, total: int, tune: bool
    ) -> Chain:
        place = _Place(u, *potential_at(self.model, self.whitening, u))
        room = max(1, min(_MOST_PATHS_A_CALL, 2**19 // len(u)))
        step, count, done = np.array(self.step), 1, 0
        while True:
            # One stream of normals, so that the draws do not depend on where calls end.
            normals = np.zeros((room, len(u) + 3))
            rng.standard_normal(out=normals[:count])
            variates = _Variates(
                normals[:, 3:],
                self.length * np.interp(ndtr(normals[:, 0]), (0, 1), _TIMES),
                np.where(ndtr(normals[:, 1]) < _FINE_PATHS, 3.0, 1.0),
                -log_ndtr(normals[:, 2]),
                tune * 2 / np.sqrt(5 + done + np.arange(room)),
            )
            began = time.perf_counter()
            place, step, block = jax.device_get(
                _advance(self.model, whitening, place, step, self.rejections, variates, count)
            )
            seconds, done = time.perf_counter() - began, done + count
            yield {name: values[:count] for name, values in block.items()}
            # Short calls keep an interrupt prompt.
            count = int(np.clip(count * _SECONDS_A_CALL / seconds, 1, min(room, total - done)))


_Path = tuple[_Place, Array, Array, Array]  # with its momentum, rise in energy and steps so far
_Advanced = tuple[_Place, Array, dict[str, Array]]  # with the step size, and what each path left


@jit()
def _advance(
    model: BoundModel,
    whitening: Whitening,
    place: _Place,
    step: Array,
    rejections: float,
    variates: _Variates,
    count: int,
) -> _Advanced:
    def follow(i: Array, carried: _Advanced) -> _Advanced:
        (here, step, block), own = carried, _Variates(*(part[i] for part in variates))
        steps = jnp.minimum(jnp.ceil(own.time * own.fineness / step), _MOST_STEPS)
        size = jnp.minimum(own.time / steps, step)
        energy = here.potential + own.momentum @ own.momentum / 2

        def leapfrog(path: _Path) -> _Path:
            before, momentum, rise, taken = path
            momentum -= size / 2 * before.gradient
            u = before.u + size * momentum
            height, gradient = jax.value_and_grad(potential, argnums=2)(model, whitening, u)
            momentum -= size / 2 * gradient
            # Leaving the prior's support ends a path, but is no fault of the step size.
            rise = jnp.where(height == jnp.inf, rise, height + momentum @ momentum / 2 - energy)
            return _Place(u, height, gradient), momentum, rise, taken + 1

        def goes_on(path: _Path) -> Array:
            return (path[3] < steps) & (path[2] < _DIVERGENT) & (path[0].potential < jnp.inf)

        first: _Path = (here, own.momentum, jnp.zeros(()), jnp.zeros((), int))
        there, _, rise, taken = jax.lax.while_loop(goes_on, leapfrog, first)
        sound, inside = rise < _DIVERGENT, there.potential < jnp.inf
        chance = jnp.where(sound, jnp.exp(-jnp.maximum(rise, 0)), 0)
        accepted = inside & (rise < own.slack)
        here = jax.tree.map(lambda new, old: jnp.where(accepted, new, old), there, here)
        record = {
            "u": here.u,
            "gradient": here.gradient,
            "diverging": ~sound,
            "energy": energy + jnp.where(accepted, rise, 0),
            "lp": -here.potential,
            "acceptance_rate": chance * inside,
            "n_steps": taken,
            "step_size": step,
        }
        step = jnp.minimum(step * jnp.exp(own.gain * (chance - 1 + rejections)), _LARGEST_STEP)
        return here, step, {k: jnp.asarray(block[k]).at[i].set(v) for k, v in record.items()}

    zeros = jnp.zeros_like(variates.time)
    empty = {
        **dict.fromkeys(("u", "gradient"), jnp.zeros_like(variates.momentum)),
        **dict.fromkeys(("energy", "lp", "acceptance_rate", "step_size"), zeros),
        "diverging": zeros.astype(bool),
        "n_steps": zeros.astype(int),
    }
    return jax.lax.fori_loop(0, count, follow, (place, step, empty))
