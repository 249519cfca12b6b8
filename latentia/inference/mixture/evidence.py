"""A mixture's evidence, from p(x) = p(x, labels) / P(labels | x), which holds for any labels.

Each of 16 chains gives labels of its own, and the estimates are averaged. If the chains weigh two
modes wrongly, each P(labels | x) errs by its mode's factor, and that average is still the sum of
the modes' masses. No step passes from the prior to the posterior, so none meets a phase transition.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, repeat
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.special import logsumexp, softmax

from latentia.data.weights import as_repeated
from latentia.errors import counted
from latentia.inference.evidence.priors import Entries
from latentia.inference.mixture.bayes import Bayes
from latentia.inference.mixture.gibbs import ConjugatePrior, sweeps_from
from latentia.inference.mixture.joint import log_joint
from latentia.inference.mixture.metropolis import Metropolis, Stated
from latentia.inference.mixture.pinned import LabelledRows
from latentia.linalg.arrays import Arrays
from latentia.models.mixture.clusters import Clusters
from latentia.models.mixture.covariance import Conjugate
from latentia.models.mixture.scale import LearnedScale
from latentia.models.mixture.shapes import clusters_from, rescaled
from latentia.models.mixture.student import Student
from latentia.models.mixture.student_priors import WithTails
from latentia.models.plain_priors import InverseGamma, Normal, plain
from latentia.runtime import progress_bar, require_memory, single_threaded_blas

_CHAINS, _CHAINS_FROM_MODES, _WARMUP, _DRAWS, _THINNING = 16, 8, 100, 64, 2
_CANDIDATES = 256  # of a chain's draws, for its labels
# Each round has twice the particles of the last. A finer aim than the usual allows more rounds.
_FIRST_PARTICLES, _USUAL_ROUNDS, _MOST_ROUNDS, _USUAL_AIM = 128, 3, 6, 0.1
_MOST_VARIANCE, _PARTICLES_AGAIN = 0.4, 512
_COPIES = 24  # of each particle's shapes, that the bridge holds
_OWN_SHARE = 0.6  # of the particles: if so many descend from one chain, no other shares its mode


class Estimate(NamedTuple):
    log_evidence: float
    error: float
    lone_share: float  # of the sum, from modes that only one chain was in
    noise: float  # a term's relative variance, on average: 1 if one particle gave all of it


class _Term(NamedTuple):
    """What one chain's labels give."""

    log_evidence: float
    variance: float  # of the chance of the labels
    bridge_variance: float
    descent: np.ndarray  # (chain,): the share of the last particles that come from each
    n_particles: int


def estimate(
    bayes: Bayes, draws: Arrays, has_mixed: bool, prior_scale: float, aim: float, seed: int
) -> Estimate:
    """log p(table) in the data's units, with the priors' scales times `prior_scale`.

    `draws` (chain, draw, ...) are a fit's. Unless they `has_mixed` under these very priors, they
    are only starts. Rounds of ever more particles go on until the error is below `aim`.
    """
    rng, model = np.random.default_rng([seed, 4]), _Model(_stretched(bayes, prior_scale))
    is_fresh = not has_mixed or prior_scale != 1
    terms: list[_Term] = []
    rounds = np.clip(_USUAL_ROUNDS + 2 * np.log2(_USUAL_AIM / aim), _USUAL_ROUNDS, _MOST_ROUNDS)
    with single_threaded_blas():
        pools = model.chains_from(draws, rng) if is_fresh else repeat(model.in_stretches(draws))
        for count, chains in zip(_FIRST_PARTICLES * 2 ** np.arange(round(rounds)), pools):
            with progress_bar(_CHAINS, "Evidence") as bar:
                for chain in range(_CHAINS):
                    terms.append(model.term(chains, chain, count, rng))
                    bar.update()
            if (found := _combined(terms)).error <= aim:
                break
    return found._replace(log_evidence=found.log_evidence + model.log_jacobian)


def _combined(terms: list[_Term]) -> Estimate:
    """The terms' mean. Its error is by the delta method, with the chains as independent units."""
    logs, variances, of_bridges, descents, counts = map(np.array, zip(*terms))
    total = float(logsumexp(logs, b=counts / counts.sum()))
    shares, owners = softmax(logs + np.log(counts)), np.arange(len(terms)) % _CHAINS
    # A chain raises the sum by its own terms, and lowers each term whose particles it supplies.
    influences = np.bincount(owners, shares) - shares @ descents
    # The particles' noise is in both parts, so it is taken off once.
    variance = influences @ influences * _CHAINS / (_CHAINS - 1) - shares**2 @ variances
    error = np.sqrt(max(variance, shares**2 @ (variances + of_bridges)))
    is_lone = descents[np.arange(len(terms)), owners] > _OWN_SHARE
    return Estimate(total, float(error), shares @ is_lone, shares @ variances)


def _stretched(bayes: Bayes, factor: float) -> Bayes:
    """The same priors, stated for a unit that is `factor` times as long about the means' centre."""
    if factor == 1:
        return bayes
    every = np.ones((1, len(bayes.center)), bool)
    centre = Entries.of_location(plain(bayes.priors.means), every).centre
    center = bayes.center + (1 - factor) * bayes.unit * centre
    return replace(bayes, center=center, unit=factor * bayes.unit)


@dataclass(frozen=True, eq=False)
class _Model:
    """In the problem's units, with weighted rows repeated."""

    bayes: Bayes

    def term(self, chains: Clusters, chain: int, count: int, rng: np.random.Generator) -> _Term:
        """From labels that this `chain` draws, and `count` particles out of all `chains`."""
        length, form = chains.weights.shape[1], self.bayes.problem.covariance
        # To redraw the tails, every particle's distances from every row are held at once.
        of_tails = isinstance(form, Student) * 6 * len(self._values) * chains.weights.shape[2]
        each = of_tails + _COPIES * chains.variances[0, 0].size
        self._require_memory(max(count, _PARTICLES_AGAIN) * each)
        # If a few particles give all of a chance, it is most likely far too low. So try again.
        for size in (count, max(count, _PARTICLES_AGAIN)):
            near = chains.take(chain).take(rng.permutation(length)[:_CANDIDATES])
            rows = LabelledRows.drawn(self._values, near, form, self._prior, rng)
            sources = np.arange(size) % _CHAINS
            places = ((np.arange(size) / size + rng.random()) * length).astype(int) % length
            chance = rows.chance(Clusters(*(part[sources, places] for part in chains)), rng)
            if chance.variance < _MOST_VARIANCE:
                break
        joint, error = log_joint(rows, chance.particles.take(slice(None, None, size // count)), rng)
        # The terms are averaged as probabilities, so the bias that noise gives those is taken off.
        value = joint - error**2 / 2 - chance.log_probability - np.log1p(chance.variance)
        descent = np.bincount(sources[chance.ancestors], minlength=_CHAINS) / size
        return _Term(value, chance.variance, error**2, descent, count)

    def in_stretches(self, draws: Arrays) -> Clusters:
        """A fit's chains, cut into 16 equal stretches."""
        flat = Clusters(*map(np.concatenate, self._clusters(draws)))
        length = len(flat.weights) // _CHAINS
        return flat.take(np.arange(_CHAINS * length).reshape(_CHAINS, length))

    def chains_from(self, draws: Arrays, rng: np.random.Generator) -> Iterator[Clusters]:
        """New chains, twice as long each time. They start in the modes, and in a fit's draws."""
        modes, count = self.bayes.modes.clusters, _CHAINS - _CHAINS_FROM_MODES
        chains = np.arange(count) % len(draws["weights"])
        late = rng.integers(draws["weights"].shape[1] // 2, draws["weights"].shape[1], count)
        starts = Clusters.concatenate(
            [
                modes.take(np.arange(_CHAINS_FROM_MODES) % len(modes.weights)),
                self._clusters({name: x[chains, late] for name, x in draws.items()}),
            ]
        )
        table, problem = self.bayes.table, self.bayes.problem
        rows = replace(table, values=problem.passes.units(table.values))
        sweeps = sweeps_from(rows, self._supported(starts), self._prior, problem.covariance, rng)
        thinned, kept = islice(sweeps, _WARMUP, None, _THINNING), list[Clusters]()
        while True:
            kept += islice(thinned, len(kept) or _DRAWS)
            yield Clusters(*(np.stack(part, axis=1) for part in zip(*kept)))

    @property
    def log_jacobian(self) -> float:
        cells = (~np.isnan(self._values)).sum(axis=0)
        return float(-(cells * np.log(self.bayes.problem.scale)).sum())

    @cached_property
    def _values(self) -> np.ndarray:
        table, n = self.bayes.table, round(self.bayes.table.n_obs)
        self._require_memory(3 * n * len(table.columns))
        return self.bayes.problem.passes.units(as_repeated(table, n, 0).values)

    @cached_property
    def _prior(self) -> ConjugatePrior:
        prior, stated = self.bayes.conjugate, self._metropolis
        if stated is None:
            return prior
        rest = cast(Conjugate, stated)
        if isinstance(prior.rest, WithTails):
            rest = prior.rest._replace(normal=rest)
        return prior._replace(rest=rest)

    @cached_property
    def _metropolis(self) -> Metropolis | None:
        """None if the priors are conjugate."""
        (_, means, variances, sds, *_), problem = self.bayes.priors, self.bayes.problem
        has_normal = isinstance(plain(means), Normal)
        has_gamma = isinstance(plain(variances), InverseGamma | LearnedScale)
        if has_normal and has_gamma:
            return None
        offset = (self.bayes.center - problem.origin) / problem.scale
        unit, rest = self.bayes.unit / problem.scale, self.bayes.conjugate.rest
        of_spread: tuple[Any, int] = (variances, 1) if sds is None else (sds, 2)
        return Metropolis(
            rest.normal if isinstance(rest, WithTails) else rest,  # type: ignore[arg-type]
            None if has_normal else Stated.on_means(means, offset, unit),
            None if has_gamma else Stated.on_variances(*of_spread, unit),
        )

    def _require_memory(self, n_numbers: int) -> None:
        what = f"The evidence of {counted(round(self.bayes.table.n_obs), 'row')}"
        require_memory(8 * n_numbers, what, "Compare by loo().")

    def _supported(self, starts: Clusters) -> Clusters:
        form, stated = self.bayes.problem.covariance, self._metropolis
        if stated is None:
            return starts
        if not isinstance(form, Student):
            return stated.supported(starts)
        own, df = form.apart(starts)
        return form.together(stated.supported(own), df)

    def _clusters(self, draws: Arrays) -> Clusters:
        problem = self.bayes.problem
        own = rescaled(draws, -problem.origin / problem.scale, 1 / problem.scale)
        return clusters_from(problem.covariance, own)
