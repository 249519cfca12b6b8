"""Run the Gibbs sampler: the observation draws moments, and the structure sweeps on them."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from latentia.inference.chains import Run, collect
from latentia.inference.factor.alignment import uncorrelated_loadings
from latentia.inference.factor.sweeper import NOT_FINITE, Sweeper
from latentia.inference.run_length import chains_together
from latentia.linalg.arrays import Arrays
from latentia.models.factor.estimate import Estimate
from latentia.models.factor.observation import Completable
from latentia.models.factor.pooled import PooledLoadings
from latentia.models.factor.sites import ResolvedPriors, is_lkj
from latentia.models.factor.structure import Structure
from latentia.models.plain_priors import (
    Exponential,
    Gamma,
    HalfCauchy,
    HalfNormal,
    InverseGamma,
    Normal,
    Prior,
    plain,
)
from latentia.models.priors import describe_prior
from latentia.runtime import slices

_FEWEST_SWEEPS_TO_JUDGE = 100
_WATCHED_COLUMNS = 32
_FEWEST_DRAWS_A_RUN, _FEWEST_SWEEPS_A_RUN = 10, 100
_DRAWS_TO_PART = 4  # that runs discard after they branch


def obstacle(priors: ResolvedPriors, n: float, q: int) -> str | None:
    """Why Gibbs cannot sample this model, or None if it can."""
    for name in ("loadings", "cross_loadings", "mean"):
        prior = getattr(priors, name)
        if prior is not None and not isinstance(prior, Normal | PooledLoadings):
            return f"a normal prior on {name}, not {describe_prior(prior)}"
    if priors.coefficients is not None and not isinstance(priors.coefficients.prior, Normal):
        return f"a normal prior on regressions, not {describe_prior(priors.coefficients.prior)}"
    if not is_lkj(priors.factor_correlations):
        return "an LKJ prior on factor_correlations"
    if priors.tail_df is not None:
        return "the default prior on tail_df"
    if priors.factor_correlations is not None and n <= q:
        return "more rows than factors"
    return None if priors.thresholds is None else threshold_obstacle(priors.thresholds)


def threshold_obstacle(prior: Prior) -> str | None:
    """The same for the pass that draws thresholds, whatever sweep follows it."""
    if isinstance(normal := plain(prior), Normal) and not normal.loc:
        return None
    return f"a normal prior about 0 on thresholds, not {describe_prior(prior)}"


def suits(priors: ResolvedPriors) -> bool:
    """Whether the noise prior is one under which the sweep's proposals are mostly accepted."""
    prior = priors.noise_variances if priors.noise_sds is None else priors.noise_sds
    if isinstance(prior, Gamma):
        return bool(np.max(prior.concentration) <= 5)
    is_mild = isinstance(prior, Exponential | HalfNormal | HalfCauchy)
    return is_mild or has_conjugate_noise(priors)


def has_conjugate_noise(priors: ResolvedPriors) -> bool:
    return isinstance(priors.noise_variances, InverseGamma)


class GibbsSampler:
    """A `Sampler`. `centre` is a rough optimum, used only to tune. All share the priors' units.

    `origin` (p,) is added to the means that are drawn. After its warm-up, each chain branches into
    its `runs`.
    """

    name, likely_fault, can_retune = "Gibbs", NOT_FINITE, False

    def __init__(
        self,
        data: Completable,
        structure: Structure,
        priors: ResolvedPriors,
        centre: Estimate,
        starts: Sequence[Estimate],
        origin: np.ndarray,
        run: Run,
    ) -> None:
        self._sweeper = sweeper = Sweeper(data, structure, priors, centre)
        self.pace, self._origin, self._progress = sweeper.pace, origin, run.progress
        self._rng, self._to_discard = np.random.default_rng(run.seed), 0
        if run.resume is None:
            state = dict(zip(Estimate._fields, map(np.array, zip(*starts))))
            if not centre.coefficients.size:
                del state["coefficients"]
            fewest = max(_FEWEST_DRAWS_A_RUN, _FEWEST_SWEEPS_A_RUN // (run.thin or 1))
            self.runs = max(1, min(sweeper.most_in_step // len(starts), run.num_samples // fewest))
        else:
            state = {x: run.resume[x] for x in (*Estimate._fields, "thresholds") if x in run.resume}
            self.runs = len(state["mean"]) // len(starts)
        self._must_branch = run.resume is None and self.runs > 1
        self._begin(state, is_warm=run.resume is not None)

    def _begin(self, state: Arrays, is_warm: bool) -> None:
        sweeper, count = self._sweeper, len(state["mean"])
        together = chains_together(count, sweeper.pass_work) if sweeper.compiled else count
        self._last = [
            {name: np.array(values[own], order="C") for name, values in state.items()}
            for own in slices(count, together)
        ]
        generators, self.n_threads = self._rng.spawn(len(self._last)), len(self._last)
        chains = [sweeper.chains(last, rng, is_warm) for last, rng in zip(self._last, generators)]
        self._collect = partial(collect, chains, together=together, progress=self._progress)

    @property
    def state(self) -> Arrays:
        """Where each run stands, in the priors' units. Thresholds are on the unit scale."""
        return {name: np.concatenate([own[name] for own in self._last]) for name in self._last[0]}

    def warm_up(self, count: int, judged: bool) -> np.ndarray | None:
        last = 4 * count // 5
        # Sweeps that share a pass are too alike for a warm-up to tell how well they mix.
        if not judged or last < _FEWEST_SWEEPS_TO_JUDGE or self._sweeper.pass_work:
            self._to_discard = count
            return None
        found = self._collect(last, discard=count - last, keep=lambda x: {"": self.watched(x)})
        return found[""]

    def draw(self, count: int, thin: int) -> tuple[Arrays, Arrays]:
        if self._must_branch:
            if self._to_discard:
                self._collect(1, discard=self._to_discard - 1)
            copies = {name: values.repeat(self.runs, axis=0) for name, values in self.state.items()}
            self._begin(copies, is_warm=True)
            self._must_branch, self._to_discard = False, _DRAWS_TO_PART * thin
        parameters = self._collect(count, discard=self._to_discard, thin=thin)
        parameters["mean"] += self._origin
        self._to_discard = 0
        return parameters, {"acceptance_rate": parameters.pop("acceptance_rate")}

    def watched(self, parameters: Arrays) -> np.ndarray:
        """Some noise variances and covariances, which need no alignment."""
        some = slice(None, None, -(-parameters["mean"].shape[-1] // _WATCHED_COLUMNS))
        draws = {**parameters, "loadings": parameters["loadings"][..., some, :]}
        loadings = uncorrelated_loadings(draws)
        parts = [draws["noise_variances"][..., some]]
        if loadings.shape[-1]:
            parts.append(np.einsum("...q,...q->...", loadings[..., 1:, :], loadings[..., :-1, :]))
        if "tail_df" in draws:
            parts.append(draws["tail_df"][..., None])
        if (cuts := draws.get("thresholds")) is not None:
            parts.append(cuts[..., :: -(-cuts.shape[-1] // _WATCHED_COLUMNS)])
        return np.concatenate(parts, axis=-1)

    def retune(self, is_slow: bool) -> int:
        return 0
