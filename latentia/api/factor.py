"""The model objects for factor analysis and probabilistic PCA."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import ClassVar, Literal

from numpy.typing import ArrayLike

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
from latentia.data.table import Columns, Data, Label, Table
from latentia.data.weights import Weights
from latentia.errors import check_choice, check_count, listing
from latentia.inference.factor.rotation import Rotation, RotationName
from latentia.inference.factor.search import DEFAULT_FLOOR, DEFAULT_MAX_ITER, Plan
from latentia.inference.foreign import OwnRun
from latentia.inference.standardized import Standardized, standardize
from latentia.models.factor.exploratory import Exploratory
from latentia.models.factor.isotropic import Isotropic
from latentia.models.factor.pattern import Pattern
from latentia.models.factor.priors import FactorPriors, require_suitable
from latentia.models.factor.structure import Structure
from latentia.models.tails import TailName, checked_df
from latentia.results.factor.fit import FactorFit
from latentia.results.factor.ml import FactorMLFit
from latentia.results.factor.posterior import FactorPosterior


class _FactorModel(Model):
    n_factors: int | None
    rotation: RotationName | None
    priors: FactorPriors | None
    tails: TailName
    tail_df: float | None
    factors: Mapping[str, Sequence[Label]] | None = None
    _family: ClassVar[type[Exploratory]] = Exploratory
    _rotation_asked = True

    def fit_ml(
        self,
        data: Data,
        seed: int = 0,
        *,
        weights: Weights | None = None,
        method: Literal["auto", "em"] = "auto",
        min_uniqueness: float = DEFAULT_FLOOR,
        n_starts: int | None = None,
        max_iter: int = DEFAULT_MAX_ITER,
    ) -> FactorMLFit:
        """Maximise the likelihood of the observed cells of `data` (n, p). Priors play no part.

        `method` "auto" is the closed form for PPCA, the profile likelihood for complete data and
        otherwise L-BFGS; "em" is accelerated EM. `min_uniqueness` bounds each noise variance
        below, as a share of its column's variance. By default up to 30 starts are tried.
        `weights` (n,) count how often each row occurs, and may name a column.
        """
        check_choice("method", method, ("auto", "em"))
        if not 1e-10 <= min_uniqueness < 1:
            raise ValueError(
                f"min_uniqueness must be from 1e-10 to below 1, not {min_uniqueness!r}."
            )
        if self._family.noise.fixed_floor and min_uniqueness != DEFAULT_FLOOR:
            raise ValueError("min_uniqueness is an option of FactorAnalysis, not of PPCA.")
        starts = None if n_starts is None else check_count("n_starts", n_starts)
        plan = Plan(
            method,
            min_uniqueness,
            starts,
            check_count("max_iter", max_iter),
            check_count("seed", seed, 0),
        )
        return announced(fits.maximum_likelihood(self._setting(data, weights), plan))

    def fit_mcmc(
        self,
        data: Data,
        sampler: Literal["auto", "gibbs", "nuts"] = "auto",
        num_chains: int = 4,
        num_samples: int | None = None,
        seed: int = 0,
        *,
        weights: Weights | None = None,
        num_warmup: int | None = None,
        thin: int | None = None,
        target_accept: float | None = None,
        progress: bool = True,
    ) -> FactorPosterior:
        """Draw from the posterior given `data` (n, p), by "gibbs" or "nuts".

        "auto" takes Gibbs where the priors allow. Each chain keeps `num_samples` draws: 1,000,
        unless those would pass 600 MiB. Gibbs sets `thin` from its warm-up if it is not given.
        `weights` (n,) are whole numbers, and give the posterior of the rows repeated.
        """
        from latentia.api.factor_posteriors import markov_chains

        sampling = Sampling(
            sampler, num_chains, num_samples, num_warmup, thin, target_accept
        ).checked()
        seed = check_count("seed", seed, 0)
        return announced(markov_chains(self._setting(data, weights), sampling, seed, progress))

    def fit_svi(
        self,
        data: Data,
        batch_size: int | None = None,
        seed: int = 0,
        *,
        weights: Weights | None = None,
        num_samples: int | None = None,
        learning_rate: float = DEFAULT_LEARNING_RATE,
        max_steps: int = DEFAULT_MAX_STEPS,
        progress: bool = True,
    ) -> FactorPosterior:
        """Approximate the posterior given `data` (n, p) by a correlated normal, and draw from it.

        Without `batch_size`, each step sees all rows through their moments, at no cost in n; if
        moments cannot stand for them and they are many, it sees 256. `weights` are as for MCMC.
        """
        from latentia.api.factor_posteriors import variational

        check_svi_options(batch_size, learning_rate, max_steps)
        return announced(
            variational(
                self._setting(data, weights),
                batch_size,
                num_samples,
                learning_rate=learning_rate,
                max_steps=max_steps,
                seed=check_count("seed", seed, 0),
                progress=progress,
            )
        )

    def from_draws(
        self, mcmc: OwnRun, data: Data, mean: ArrayLike | str | None = None
    ) -> FactorPosterior:
        """Your own NumPyro run of `factor_model` as a posterior: aligned, checked, with LOO.

        `mcmc` is the `MCMC` object, or a dict of draws (chain, draw, ...). `data` (n, p) is the
        table exactly as the run saw it, and this model states the run's factors, tails and priors.
        If the run's mean varies by row, `mean` holds those means (chain, draw, n, p), or (n, p)
        if they are known, or names a site that holds them.
        """
        from latentia.api.factor_draws import from_draws

        return announced(from_draws(self._setting, mcmc, data, mean))

    def with_parameters(
        self,
        loadings: ArrayLike,
        noise_variances: ArrayLike,
        mean: ArrayLike = 0.0,
        factor_correlations: ArrayLike | None = None,
    ) -> FactorFit:
        """This model with known parameters, taken as they are and not rotated.

        `loadings` is (p, q); `noise_variances` and `mean` are (p,) or numbers;
        `factor_correlations` is (q, q). The labels of pandas objects name the columns.
        """
        return fits.given(
            self._structure, loadings, noise_variances, mean, factor_correlations, self._df
        )

    @property
    def _df(self) -> float | None:
        return checked_df(self.tails, self.tail_df)

    def _settle(self, default_rotation: RotationName) -> None:
        """Check the options and fill in the defaults."""
        priors = FactorPriors() if self.priors is None else self.priors
        if not isinstance(priors, FactorPriors):
            raise TypeError(f"priors must be a FactorPriors, not {type(priors).__name__}.")
        rotation = Rotation(default_rotation if self.rotation is None else self.rotation).name
        count = check_count("n_factors", self.n_factors, 0)
        object.__setattr__(self, "_rotation_asked", self.rotation is not None)
        for name, value in (("priors", priors), ("rotation", rotation), ("n_factors", count)):
            object.__setattr__(self, name, value)
        require_suitable(priors, self.factors is None, self._df)

    def _listed_columns(self) -> list[Label] | None:
        if self.factors is None:
            return None
        return list(dict.fromkeys(label for own in self.factors.values() for label in own))

    def _structure(self, columns: Columns) -> Structure:
        if self.factors is None:
            return self._family(len(columns), self.n_factors or 0)
        places = {label: j for j, label in enumerate(columns.labels)}
        own = (tuple(places[x] for x in labels if x in places) for labels in self.factors.values())
        return Pattern(len(columns), tuple(self.factors), tuple(own))

    def _standardized(self, source: Rows | Scatter) -> Standardized:
        return standardize(source, type(self).__name__, self._family.noise.tied, self._df)

    def _setting(self, data: Data, weights: Weights | None = None) -> fits.Setting:
        rows = self._standardized(as_source(data, self._listed_columns(), weights=weights))
        rotation, priors = Rotation(self.rotation or "none"), self.priors or FactorPriors()
        return fits.Setting(
            rows, self._structure(rows.columns), priors, rotation, self._rotation_asked
        )

    def _used_columns(self, data: Data, method: str, weights: Weights | None) -> Table:
        return in_memory(as_source(data, self._listed_columns(), weights=weights), method)

    def _counting(self, source: Rows | Scatter, seed: int) -> counting.Counting:
        if self.factors is not None:
            raise ValueError("select counts exploratory factors, so it takes no factors=.")
        return counting.Factors(source, self._standardized, self._family, seed)

    def _prior_fit(self, table: Table, n_draws: int, seed: int) -> FactorFit:
        from latentia.api.factor_posteriors import from_prior

        return from_prior(self._setting(table), n_draws, seed)


@dataclass(frozen=True)
class FactorAnalysis(_FactorModel):
    """z ~ N(0, Phi), x | z ~ N(mean + L z, Psi), with Psi diagonal.

    `n_factors` makes an exploratory model, whose `rotation` is varimax (the default), quartimax,
    promax, oblimin, geomin or none. `factors={"visual": ["x1", "x2", "x3"], ...}` makes a
    confirmatory one of the listed columns, with other loadings zero and correlated factors.

    `tails="student"` divides each row's covariance by its own u ~ Gamma(v/2, rate v/2), so that
    far rows count for less. v is `tail_df`, and is estimated if that is left out.
    """

    n_factors: int | None = None
    rotation: RotationName | None = None
    _: KW_ONLY
    factors: Mapping[str, Sequence[Label]] | None = field(default=None, hash=False)
    priors: FactorPriors | None = None
    tails: TailName = "normal"
    tail_df: float | None = None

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
    """z ~ N(0, I), x | z ~ N(mean + L z, s^2 I). Unrotated, L lies along the principal axes.

    `tails` and `tail_df` are as for `FactorAnalysis`.
    """

    n_factors: int
    rotation: RotationName | None = None
    _: KW_ONLY
    priors: FactorPriors | None = None
    tails: TailName = "normal"
    tail_df: float | None = None

    _family: ClassVar[type[Exploratory]] = Isotropic

    def __post_init__(self) -> None:
        self._settle("none")


def _checked_factors(factors: object) -> dict[str, tuple[Label, ...]]:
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
