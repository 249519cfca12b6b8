"""The model objects for factor analysis and probabilistic PCA."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any

import numpy as np

from latentia.api import counting
from latentia.api import factor_fits as fits
from latentia.api.model import (
    DEFAULT_LEARNING_RATE,
    DEFAULT_MAX_STEPS,
    Model,
    Sampling,
    check_svi_options,
)
from latentia.checks.findings import announced
from latentia.data.scatter import Scatter
from latentia.data.sources import Rows, as_source, in_memory
from latentia.data.table import Columns, Label, Table
from latentia.data.weights import Weights
from latentia.errors import check_choice, check_count, listing
from latentia.inference.factor.profile import one_climb, principal_optimum
from latentia.inference.factor.rotation import Rotation
from latentia.inference.factor.search import DEFAULT_FLOOR, DEFAULT_MAX_ITER
from latentia.inference.factor.structure import Structure
from latentia.inference.standardized import standardize
from latentia.models.factor.priors import FactorPriors
from latentia.results.factor.fit import FactorFit
from latentia.results.factor.ml import FactorMLFit
from latentia.results.factor.posterior import FactorPosterior


class _FactorModel(Model):
    n_factors: Any
    rotation: Any
    priors: Any
    factors: Mapping[str, Sequence[Label]] | None = None
    _shared_noise = False

    def fit_ml(
        self,
        data: Any,
        seed: int = 0,
        *,
        method: str = "auto",
        min_uniqueness: float = DEFAULT_FLOOR,
        n_starts: int | None = None,
        max_iter: int = DEFAULT_MAX_ITER,
    ) -> FactorMLFit:
        """Maximise the likelihood of the observed cells of `data` (n, p). Priors play no part.

        `method` "auto" is the closed form for PPCA, the profile likelihood for complete data and
        otherwise L-BFGS; "em" is accelerated EM. `min_uniqueness` bounds each noise variance
        below, as a share of its column's variance. By default up to 30 starts are tried.
        """
        check_choice("method", method, ("auto", "em"))
        if not 1e-10 <= min_uniqueness < 1:
            raise ValueError(
                f"min_uniqueness must be from 1e-10 to below 1, not {min_uniqueness!r}."
            )
        if self._shared_noise and min_uniqueness != DEFAULT_FLOOR:
            raise ValueError("min_uniqueness is an option of FactorAnalysis, not of PPCA.")
        return announced(
            fits.maximum_likelihood(
                self._setting(data),
                method=method,
                floor=min_uniqueness,
                n_starts=None if n_starts is None else check_count("n_starts", n_starts),
                max_iter=check_count("max_iter", max_iter),
                seed=check_count("seed", seed, 0),
            )
        )

    def fit_mcmc(
        self,
        data: Any,
        sampler: str = "auto",
        num_chains: int = 4,
        num_samples: int | None = None,
        seed: int = 0,
        *,
        num_warmup: int | None = None,
        thin: int | None = None,
        target_accept: float | None = None,
        progress: bool = True,
    ) -> FactorPosterior:
        """Draw from the posterior given `data` (n, p), by "gibbs" or "nuts".

        "auto" takes Gibbs where the priors allow. Each chain keeps `num_samples` draws: 1,000,
        unless those would pass 600 MiB. Gibbs sets `thin` from its warm-up if it is not given.
        """
        sampling = Sampling(
            sampler, num_chains, num_samples, num_warmup, thin, target_accept
        ).checked()
        seed = check_count("seed", seed, 0)
        return announced(fits.markov_chains(self._setting(data), sampling, seed, progress))

    def fit_svi(
        self,
        data: Any,
        batch_size: int | None = None,
        seed: int = 0,
        *,
        num_samples: int | None = None,
        learning_rate: float = DEFAULT_LEARNING_RATE,
        max_steps: int = DEFAULT_MAX_STEPS,
        progress: bool = True,
    ) -> FactorPosterior:
        """Approximate the posterior given `data` (n, p) by a correlated normal, and draw from it.

        Without `batch_size`, each step sees all rows through their moments, at no cost in n.
        """
        check_svi_options(batch_size, learning_rate, max_steps)
        return announced(
            fits.variational(
                self._setting(data),
                batch_size,
                num_samples,
                learning_rate=learning_rate,
                max_steps=max_steps,
                seed=check_count("seed", seed, 0),
                progress=progress,
            )
        )

    def with_parameters(
        self, loadings: Any, noise_variances: Any, mean: Any = 0.0, factor_correlations: Any = None
    ) -> FactorFit:
        """This model with known parameters, taken as they are and not rotated.

        `loadings` is (p, q); `noise_variances` and `mean` are (p,) or numbers;
        `factor_correlations` is (q, q). The labels of pandas objects name the columns.
        """
        return fits.given(self._structure, loadings, noise_variances, mean, factor_correlations)

    def _settle(self, default_rotation: str) -> None:
        """Check the options and fill in the defaults."""
        priors = FactorPriors() if self.priors is None else self.priors
        if not isinstance(priors, FactorPriors):
            raise TypeError(f"priors must be a FactorPriors, not {type(priors).__name__}.")
        priors._check_model(self.factors is not None)
        rotation = Rotation(default_rotation if self.rotation is None else self.rotation).name
        count = check_count("n_factors", self.n_factors, 0)
        for name, value in (("priors", priors), ("rotation", rotation), ("n_factors", count)):
            object.__setattr__(self, name, value)

    def _listed_columns(self) -> list[Label] | None:
        if self.factors is None:
            return None
        return list(dict.fromkeys(label for own in self.factors.values() for label in own))

    def _structure(self, columns: Columns) -> Structure:
        if self.factors is None:
            return Structure(tuple(f"F{k + 1}" for k in range(self.n_factors)), self._shared_noise)
        pattern = [[label in own for own in self.factors.values()] for label in columns.labels]
        return Structure(tuple(self.factors), pattern=np.array(pattern))

    def _setting(self, data: Any) -> fits.Setting:
        source = as_source(data, self._listed_columns())
        standardized = standardize(source, type(self).__name__, self._shared_noise)
        columns, markers = standardized.columns, None
        if self.factors is not None:
            markers = [columns.labels.index(own[0]) for own in self.factors.values()]
        rotation = Rotation(self.rotation)
        return fits.Setting(standardized, self._structure(columns), self.priors, rotation, markers)

    def _used_columns(self, data: Any, method: str, weights: Weights | None) -> Table:
        return in_memory(as_source(data, self._listed_columns(), weights=weights), method)

    def _counting(self, source: Rows | Scatter, seed: int) -> counting.Counting:
        if self.factors is not None:
            raise ValueError("select counts exploratory factors, so it takes no factors=.")
        shared = self._shared_noise
        return counting.Factors(
            source,
            partial(standardize, method=type(self).__name__, common_scale=shared),
            Structure((), shared).most_factors,
            principal_optimum if shared else one_climb,
            singular=not shared,
            seed=seed,
        )

    def _prior_fit(self, table: Table, n_draws: int, seed: int) -> FactorFit:
        return fits.from_prior(self._setting(table), n_draws, seed)


@dataclass(frozen=True)
class FactorAnalysis(_FactorModel):
    """z ~ N(0, Phi), x | z ~ N(mean + L z, Psi), with Psi diagonal.

    `n_factors` makes an exploratory model, whose `rotation` is varimax (the default), quartimax,
    promax, oblimin, geomin or none. `factors={"visual": ["x1", "x2", "x3"], ...}` makes a
    confirmatory one of the listed columns, with other loadings zero and correlated factors.
    """

    n_factors: int | None = None
    rotation: str | None = None
    _: KW_ONLY
    factors: Mapping[str, Sequence[Label]] | None = field(default=None, hash=False)
    priors: FactorPriors | None = None

    def __post_init__(self) -> None:
        if self.factors is None:
            if self.n_factors is None:
                raise ValueError("Give n_factors, or factors={...} for a confirmatory model.")
            return self._settle("varimax")
        object.__setattr__(self, "factors", _checked_factors(self.factors))
        if self.n_factors not in (None, len(self.factors)):
            raise ValueError(
                f"n_factors is {self.n_factors}, but factors names {len(self.factors)}."
            )
        if self.rotation not in (None, "none"):
            raise ValueError("A confirmatory model is not rotated: its zeros fix the factors.")
        object.__setattr__(self, "n_factors", len(self.factors))
        return self._settle("none")


@dataclass(frozen=True)
class PPCA(_FactorModel):
    """z ~ N(0, I), x | z ~ N(mean + L z, s^2 I). Unrotated, L lies along the principal axes."""

    n_factors: int
    rotation: str | None = None
    _: KW_ONLY
    priors: FactorPriors | None = None

    _shared_noise = True

    def __post_init__(self) -> None:
        self._settle("none")


def _checked_factors(factors: Any) -> dict[str, tuple[Label, ...]]:
    if not isinstance(factors, Mapping) or not factors:
        raise ValueError(
            'factors must map names to columns, such as {"visual": ["x1", "x2", "x3"]}.'
        )
    checked = {}
    for name, own in factors.items():
        if isinstance(own, str) or not hasattr(own, "__len__") or not len(own):
            raise ValueError(f"Factor {listing([name])} needs a list of columns, not {own!r}.")
        checked[str(name)] = Columns.from_labels(own).labels
    return checked
