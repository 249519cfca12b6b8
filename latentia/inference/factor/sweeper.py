"""What drives the sweeps of one model: their tuning, their variates and the passes between them."""

from functools import partial
from typing import Any

import numpy as np

from latentia.errors import FitError
from latentia.inference.chains import Chain
from latentia.inference.factor.density import for_numpy
from latentia.inference.factor.floating import Floating
from latentia.inference.factor.ridge import ridge_variates
from latentia.inference.factor.sweep import Constants, Kind, State, regress, run_sweeps
from latentia.inference.run_length import AIMED_TIME, Pace
from latentia.linalg.arrays import Arrays
from latentia.linalg.loops import placed, runner
from latentia.linalg.lowrank import stable_conditioning
from latentia.linalg.small import cholesky, lower_inverse
from latentia.linalg.wishart import bartlett_factors
from latentia.models.factor.estimate import Estimate
from latentia.models.factor.gaps import Gaps
from latentia.models.factor.observation import (
    Completable,
    Completed,
    Regressions,
)
from latentia.models.factor.sites import ResolvedPriors
from latentia.models.factor.structure import Structure
from latentia.models.ordinal.cuts import has_cut, on_unit_scale
from latentia.models.ordinal.observation import Ordinal, repays_compiling
from latentia.models.plain_priors import InverseGamma

NOT_FINITE = "A noise variance probably ran to zero; look for columns that others determine."
_WARMUP, _WARMUP_PASSES = 250, 50
_SWEEPS_TO_SHARE_A_COPY, _MOST_SWEEPS_A_CALL = 25, 125
_SWEEPS_A_BLOCK = 12  # in NumPy, where the many chains make up for so few
_MOST_COLLAPSED_STEPS = 6
_MOST_THINNING = 25
# The autocorrelation time to aim at if a sweep is cheap, and the multiplications of such a sweep.
_AIMED_TIME_IF_CHEAP, _CHEAP_SWEEP = 1.25, 20_000
_MOST_RELAXATION = 0.95
# The share of sweeps without over-relaxation, which far from the posterior can stall a chain.
_PLAIN_SWEEPS = 0.05
_SWEEPS_A_PASS = 6
_PASSES_TO_SETTLE = 20
# In multiplications: the most that the sweeps after one pass take, and one block of passes.
_WORK_A_CALL, _WORK_A_BLOCK = 6e6, 2e7
# Beyond these, a sweep is compiled: it is long, or its chains' passes need a thread each.
_MOST_SWEEP_WORK, _MOST_PASS_WORK = 6e4, 3e6
_MOST_IN_STEP, _WORK_TO_SETTLE = 40, 2e7


class Sweeper:
    """`centre` is a rough optimum, used only to tune. All share the priors' units."""

    def __init__(
        self, data: Completable, structure: Structure, priors: ResolvedPriors, centre: Estimate
    ) -> None:
        p, q = self.p, self.q = centre.loadings.shape
        self.data, self.n, self.noise = data, round(data.n), structure.noise
        entries, conjugate = (
            structure.sites().normal_entries(priors),
            isinstance(priors.noise_variances, InverseGamma),
        )
        correlated = priors.factor_correlations is not None
        self.kind = Kind(entries.form, correlated, self.noise, conjugate)
        self.entries = entries
        self.pool_df = priors.loadings.df(q) if entries.form == "pooled" else 0
        move_df = {"pooled": self.n + self.pool_df, "isotropic": self.n - p}
        self.move_df = move_df.get(entries.form, self.n if correlated else 0)

        self.k = 0 if priors.coefficients is None else priors.coefficients.units.shape[1]
        self.sizes, items, counts = np.zeros(p, int), None, np.full(p, float(self.n))
        if isinstance(data, Ordinal):
            self.sizes, is_item = data.sizes, 1.0 * (data.sizes > 0)
            items = Floating(is_item, data.precision * is_item * (data.sizes - 1))
            counts += is_item * (data.sizes - 1 + entries.free.sum(axis=1) + self.k)
        noise_prior, leverage = priors.noise_variances, _leverage(centre)
        self.chances, self.steps = _collapsed_schedule(leverage, self.n, self.sizes == 0)
        self.collapses = q > 0 and not self.noise.tied and not self.sizes.all()
        is_conjugate = conjugate if items is None else conjugate * (self.sizes == 0)
        shape, rate = noise_prior if conjugate else (0.0, 0.0)
        # A variance that many columns share is hardly tied to the factors at all.
        memory = _relaxation(leverage) * np.array([[1], [not self.noise.tied]])
        memory = np.array([0 * memory, memory])
        picks = _picks(entries.free)
        self.n_free = q if picks is None else picks.shape[1]
        evaluable = for_numpy(priors)
        mean_loc, mean_sd = (np.ones(p) * part for part in priors.mean)
        if priors.coefficients is not None:
            (loc, sd), units = priors.coefficients
            if items is not None:
                mean_sd[self.sizes > 0] = items.precision[self.sizes > 0] ** -0.5
            mean_loc = np.vstack([(loc * units).T, mean_loc])
            mean_sd = np.vstack([(sd * units).T, mean_sd])
        constants = Constants(
            loading_mean=entries.mean.T.copy(),
            loading_precision=entries.precision.T.copy(),
            free=entries.free.T.copy(),
            picks=picks,
            pool_df=np.array(self.pool_df + p, float),
            mean_loc=mean_loc,
            mean_variance=mean_sd**2,
            noise_priors=(evaluable.noise_variances, evaluable.noise_sds),
            noise_shape=np.asarray(shape * is_conjugate),
            noise_rate=np.asarray(rate * is_conjugate),
            concentration=np.array(priors.factor_correlations or 1, float),
            counts=counts,
            variances=(centre.uncorrelated**2).sum(axis=1) + centre.noise,
            collapsed_steps=np.array(self.steps),
            relaxation=np.stack([memory, np.sqrt(1 - memory**2)], axis=2),
            items=items,
            has_cut=None if items is None else has_cut(self.sizes),
        )
        height, self.pass_work = min(self.n, p + self.k + 1), data.pass_work(q)
        work = height * p * (q + self.k + 1)
        is_long = self.pass_work > _MOST_PASS_WORK or (
            items is not None and repays_compiling(self.pass_work)
        )
        self.compiled = is_long or work > _MOST_SWEEP_WORK
        # Drawn cells are not part of a chain's state, and these draw some given the others.
        self.settles = isinstance(data, Ordinal | Gaps)
        self.collapses &= self.compiled or self.steps > 0
        self.constants = placed(constants, self.compiled)
        self._run_sweeps, self._regress_all = (
            runner(function, self.compiled, "kind", quick=True)
            for function in (run_sweeps, regress)
        )
        size = (height + p) * (q + 3)
        # Each call copies the rows and sums them, which for a wide table costs several sweeps.
        least = np.clip(2**22 // size, 1, _SWEEPS_TO_SHARE_A_COPY)
        self.sweeps = int(np.clip(2**19 // size, least, _MOST_SWEEPS_A_CALL))
        if not self.compiled:
            self.sweeps = _SWEEPS_A_BLOCK
        most_thinning = int(np.clip(2e7 // work, 2, _MOST_THINNING))
        aimed_time = _AIMED_TIME_IF_CHEAP if work < _CHEAP_SWEEP else AIMED_TIME
        self.passes, self.pace = 1, Pace(_WARMUP, 1, most_thinning, aimed_time)
        if self.pass_work:
            most = self.sweeps
            self.sweeps = int(np.clip(_WORK_A_CALL // work, 2, _SWEEPS_A_PASS))
            self.passes = max(1, int(min(most // self.sweeps, _WORK_A_BLOCK // self.pass_work)))
            self.pace = Pace(
                warmup=max(_WARMUP, _WARMUP_PASSES * self.sweeps),
                least_thinning=max(1, self.sweeps // 3),
                most_thinning=most_thinning * (self.sweeps // 2),
            )

    @property
    def most_in_step(self) -> int:
        """How many chains are worth moving together. Each new one may need passes to settle."""
        if self.compiled:
            return 1
        return int(min(_MOST_IN_STEP, _WORK_TO_SETTLE // max(1, self.settles * self.pass_work)))

    def chains(self, last: Arrays, rng: np.random.Generator, is_warm: bool) -> Chain:
        """Chains that move in step from `last`, which is kept up to date.

        A block's arrays start with (sweep, chain).
        """
        at, data = Estimate(**{x: last[x] for x in Estimate._fields if x in last}), self.data
        if isinstance(data, Ordinal) and "thresholds" in last:
            data = data._replace(thresholds=last["thresholds"])
        draw_moments = data.moment_draws(at, rng, partial(self._regress, rng))
        if is_warm and self.settles:
            for _ in range(_PASSES_TO_SETTLE):
                at, _ = draw_moments(at)
        while True:
            blocks, variates = [], None
            for number in range(self.passes):
                at, moments = draw_moments(at)
                if variates is None:
                    variates = self._variates(rng, len(at.mean), moments)
                    # For one use, the compiled call copies them faster.
                    variates = placed(variates, self.compiled and self.passes > 1)
                try:
                    states, accepted = self._run_sweeps(
                        self.kind, self.constants, moments, _as_state(at), variates, number
                    )
                except np.linalg.LinAlgError as error:
                    raise FitError(f"A draw is not finite. {NOT_FINITE}") from error
                states = State._make(map(np.asarray, states))
                at = self._as_estimate(State(*(values[-1] for values in states)), at)
                blocks.append((*states, np.asarray(accepted), at.tail_df[None], moments.cuts))
            block = self._recorded(blocks)
            last |= {name: values for name, values in at._asdict().items() if name in last}
            if "thresholds" in block:
                last["thresholds"] = block["thresholds"][-1]
            yield block

    def _recorded(self, passes: list[tuple[Any, ...]]) -> Arrays:
        *of_sweeps, tail_df, cuts = zip(*passes)
        mean, loadings, noise, correlations, accepted = (
            np.concatenate(parts) if len(parts) > 1 else parts[0] for parts in of_sweeps
        )
        found = {
            "mean": mean[:, :, -1],
            "loadings": loadings.mT,
            "noise_variances": noise[:, :, 0],
            "acceptance_rate": accepted.mean(axis=(2, 3)),
        }
        if self.k:
            found["coefficients"] = mean[:, :, :-1].mT
        if self.kind.correlated:
            found["factor_correlations"] = correlations
        if tail_df[0].size:
            found["tail_df"] = np.repeat(np.concatenate(tail_df)[..., 0], self.sweeps, axis=0)
        if cuts[0] is None:
            return found
        found["thresholds"] = np.repeat(np.array(cuts)[..., has_cut(self.sizes)], self.sweeps, 0)
        return on_unit_scale(found, self.sizes)  # type: ignore[return-value]

    def _regress(self, rng: np.random.Generator, at: Estimate, sums: Regressions) -> Estimate:
        variates = self._column_variates(rng, (len(at.mean),), self.q + self.k + 1)
        moved = self._regress_all(self.kind, self.constants, sums, _as_state(at), variates)
        return self._as_estimate(State._make(map(np.asarray, moved)), at)

    def _column_variates(
        self, rng: np.random.Generator, lead: tuple[int, ...], size: int
    ) -> Arrays:
        noise = (*lead, 1, 1 if self.noise.tied else self.p)
        # A slack is minus the log of a uniform: the loss in log density that a proposal survives.
        variates = {
            "loadings": rng.standard_normal((*lead, size, self.p)),
            "noise": rng.standard_normal(noise),
            "noise_slack": rng.standard_exponential(noise),
        }
        if self.pool_df:
            variates["pool"] = self._wisharts(rng, self.pool_df + self.p, lead)
        return variates

    def _variates(self, rng: np.random.Generator, chains: int, moments: Completed) -> Arrays:
        """For a block, after (pass, sweep). All chains take the same steps in a sweep."""
        p, q, height = self.p, self.q, moments.ones.shape[1]
        lead = (self.passes, self.sweeps, chains)
        variates = {
            "mean": rng.standard_normal((*lead, self.k + 1, p + q)),
            "scores": rng.standard_normal((*lead, q, height)),
            "hidden": self._wisharts(rng, self.n - height, lead),
            **self._column_variates(rng, lead, self.n_free),
            "relax": (rng.random(lead[:2]) > _PLAIN_SWEEPS).astype(int),
        }
        if self.move_df >= q > 0:
            factors = self._wisharts(rng, self.move_df, lead)
            if self.kind.correlated:  # reversed, so that its inverse transpose is lower triangular
                factors = factors[..., ::-1, ::-1].mT
            variates["move"] = lower_inverse(factors)
            variates["move_slack"] = rng.standard_exponential(lead)
        variates |= ridge_variates(rng, lead, self.entries, self.kind.correlated)
        if self.collapses:
            # Compiled code has room for the most, so that other data compile nothing.
            steps = (*lead[:2], _MOST_COLLAPSED_STEPS if self.compiled else self.steps)
            variates["column"] = rng.choice(p, steps, p=self.chances)
            variates["column_chi"] = rng.chisquare(self.n, (*steps, chains, 1, 1))
            variates["column_normals"] = rng.standard_normal((*steps, chains, 1, q))
            variates["column_slack"] = rng.standard_exponential((*steps, chains))
        if moments.stretch is not None:
            variates["stretch_slack"] = rng.standard_exponential(lead)
        return variates

    def _wisharts(self, rng: np.random.Generator, df: float, lead: tuple[int, ...]) -> np.ndarray:
        return bartlett_factors(rng, df, self.q, int(np.prod(lead))).reshape(*lead, self.q, self.q)

    def _as_estimate(self, state: State, before: Estimate) -> Estimate:
        root = cholesky(state.correlations) if self.kind.correlated else before.root
        if not np.isfinite(state.noise.sum() + state.loadings.sum() + root.sum()):
            raise FitError(f"A draw is not finite. {NOT_FINITE}")
        parts = state.mean[:, -1], state.loadings.mT, state.noise[:, 0], root, before.tail_df
        return Estimate._make([*parts, state.mean[:, :-1].mT if self.k else before.coefficients])


def _as_state(at: Estimate) -> State:
    return State(at.effects.mT, at.loadings.mT, at.noise[:, None], at.root @ at.root.mT)


def _picks(free: np.ndarray) -> np.ndarray | None:
    """`Constants.picks`, for `free` (p, q); None if every loading is."""
    if free.all():
        return None
    places = np.argsort(-free, axis=1, kind="stable")[:, : int(free.sum(axis=1).max())]
    return np.eye(free.shape[1])[places] * free[:, None]


def _leverage(centre: Estimate) -> np.ndarray:
    """Each column's share in its own fitted value. Near 1, z and its noise pin each other down."""
    loadings = centre.uncorrelated
    gain, _, _ = stable_conditioning(loadings, 1 / centre.noise)
    return np.vecdot(gain, loadings).clip(0, 0.8)


def _collapsed_schedule(leverage: np.ndarray, n: float, able: np.ndarray) -> tuple[np.ndarray, int]:
    """How likely each column is to get a collapsed update, and how many there are in a sweep."""
    chances = (1 - leverage) ** -3 * able
    # With few rows, a column's leverage ranges well above its estimate.
    high = able & (leverage > 0.5 - min(0.2, 2 / np.sqrt(n)))
    return chances / max(1, chances.sum()), min(int(high.sum()), _MOST_COLLAPSED_STEPS)


def _relaxation(leverage: np.ndarray) -> np.ndarray:
    """Cancels plain Gibbs's autocorrelation: about h in loadings, and 1 - (1 - h)^2 in noise."""
    fresh = (1 - leverage) ** np.array([[1], [2]])
    return np.maximum(1 - 1 / fresh, -_MOST_RELAXATION)
