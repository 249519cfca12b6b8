"""Set a factor model up for Gibbs, NUTS and SVI, and bring their draws back to the data's units."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from latentia.inference.chains import Arrays, Draws
from latentia.inference.factor import gibbs
from latentia.inference.factor.search import rough_estimate, scattered
from latentia.inference.factor.structure import Estimate, Structure
from latentia.inference.standardized import Standardized
from latentia.inference.whitening import Start
from latentia.models.bound import BoundModel
from latentia.models.factor.likelihood import summarize
from latentia.models.factor.model import factor_model
from latentia.models.factor.priors import FactorPriors, is_rotation_invariant

_START_SPREAD = 0.2
_LEAST_START_NOISE = 0.01


class BayesianProblem:
    """Fitted in the priors' units: standardised if they are relative, the data's if absolute."""

    def __init__(self, data: Standardized, structure: Structure, priors: FactorPriors) -> None:
        self.data, self.structure = data, structure
        zeros, ones = np.zeros(data.p), np.ones(data.p)
        if priors.units == "relative":
            self.center, self.scale, self.sufficient = data.center, data.scale, data.sufficient
        else:
            self.center, self.scale = zeros, ones
            self.sufficient = summarize(data.complete, data.incomplete, zeros, ones)
        # Where the columns lie, and how widely they spread, in the priors' units.
        self.location, self.spread = data.center - self.center, data.scale / self.scale
        self.priors = priors._resolve(
            self.location,
            self.spread,
            structure.q,
            structure.shared_noise,
            structure.pattern is not None,
        )

    @cached_property
    def rough(self) -> tuple[Estimate, int]:
        """A standardised estimate near the mode, and the number of factors the data support."""
        estimate, supported = rough_estimate(self.data, self.structure)
        least = 1e-12 if self.structure.shared_noise else _LEAST_START_NOISE
        q = self.structure.q
        root = np.linalg.cholesky(0.95 * estimate.root @ estimate.root.T + 0.05 * np.eye(q))
        return estimate._replace(noise=np.maximum(estimate.noise, least), root=root), supported

    def run_gibbs(self, num_chains: int, seed: int, **options: Any) -> Draws:
        rng, centre, pattern = (
            np.random.default_rng([seed, 1]),
            self.rough[0],
            self.structure.pattern,
        )
        starts = []
        for _ in range(num_chains):
            start = scattered(centre, rng, _START_SPREAD, self.structure.shared_noise)
            free = start.loadings * (1 if pattern is None else pattern)
            starts.append(self._in_prior_units(start._replace(loadings=free)))
        return gibbs.run_gibbs(
            self.sufficient,
            self.structure,
            self.priors,
            self._in_prior_units(centre),
            starts,
            seed=seed,
            **options,
        )

    def model(self) -> BoundModel:
        """The NumPyro model on sufficient statistics, with its rotation fixed where it can be."""
        pattern = self.structure.pattern
        options = {
            "n_factors": self.structure.q if pattern is None else None,
            "pattern": None if pattern is None else tuple(map(tuple, pattern.tolist())),
            "shared_noise": self.structure.shared_noise,
        }
        arguments = {"x": self.sufficient, "priors": self.priors, "anchors": self._anchors}
        return BoundModel(factor_model, tuple(options.items()), arguments)

    def model_of_rows(self, values: np.ndarray) -> BoundModel:
        rows = (values - self.center) / self.scale
        return self.model().with_arguments(x=rows).with_options(gaps=self.data.has_gaps)

    def prior_model(self) -> BoundModel:
        model = self.model().with_arguments(x=None, anchors=None)
        return model.with_options(shape=(1, self.data.p))

    def start(self) -> Start:
        """Values and typical sizes for the sample sites of `model()`."""
        centre, (p, q), pattern = (
            self._near_mode,
            (self.data.p, self.structure.q),
            self.structure.pattern,
        )
        noise = centre.noise[0] if self.structure.shared_noise else centre.noise
        values = {"mean": centre.mean, "noise_variances": noise}
        if self.priors.noise_sds is not None:
            values["noise_variances_sqrt"] = np.sqrt(values.pop("noise_variances"))
        sizes = {"mean": self.spread}
        spread = np.broadcast_to(self.spread[:, None], (p, q))
        if pattern is not None:
            values["free_loadings"], sizes["free_loadings"] = (
                centre.loadings[pattern],
                spread[pattern],
            )
            if self.priors.cross_loadings is not None and not pattern.all():
                sizes["cross_loadings"] = spread[~pattern]
                values["cross_loadings"] = 1e-3 * spread[~pattern]
            if not isinstance(self.priors.factor_correlations, float):
                values["factor_correlations"] = centre.root @ centre.root.T
            elif q > 1:
                values["factor_correlations_root"] = centre.root
        elif self._anchors is not None:
            order = np.concatenate([self._anchors, np.setdiff1d(np.arange(p), self._anchors)])
            triangle = linalg.qr(centre.loadings[order].T, mode="r")[0].T
            triangle *= np.sign(triangle.diagonal())
            below = np.tril_indices(p, -1, q)
            values["anchor_loadings"], values["free_loadings"] = (
                triangle.diagonal(),
                triangle[below],
            )
            sizes["free_loadings"] = spread[order][below]
        elif q:
            values["loadings"], sizes["loadings"] = centre.loadings, spread
        # A site with a restricted support is searched on a scale of its own.
        priors = {"mean": self.priors.mean, "cross_loadings": self.priors.cross_loadings}
        sizes = {
            k: v for k, v in sizes.items() if _is_unbounded(priors.get(k, self.priors.loadings))
        }
        return Start({k: np.asarray(v) for k, v in values.items()}, self.data.n, sizes)

    def in_data_units(self, parameters: Arrays) -> Arrays:
        """Converts in place: a wide model's draws are too large to copy."""
        if parameters["noise_variances"].ndim == 2:
            parameters["noise_variances"] = parameters["noise_variances"][..., None] * np.ones(
                self.data.p
            )
        parameters["loadings"] *= self.scale[:, None]
        parameters["noise_variances"] *= self.scale**2
        parameters["mean"] *= self.scale
        parameters["mean"] += self.center
        order = ("loadings", "noise_variances", "mean", "factor_correlations")
        return {name: parameters[name] for name in order if name in parameters}

    @cached_property
    def _near_mode(self) -> Estimate:
        # A factor with no loadings at all would sit on a saddle.
        start = scattered(
            self.rough[0], np.random.default_rng(0), 0.01, self.structure.shared_noise
        )
        return self._in_prior_units(start)

    @cached_property
    def _anchors(self) -> np.ndarray | None:
        """The q columns that best span the factors, by pivoted QR."""
        q = self.structure.q
        invariant = self.structure.pattern is None and is_rotation_invariant(self.priors.loadings)
        if not (invariant and 0 < q <= self.data.p):
            return None
        standard = self._near_mode.loadings / self.spread[:, None]
        return linalg.qr(standard.T, mode="r", pivoting=True)[1][:q].astype(np.int64)

    def _in_prior_units(self, estimate: Estimate) -> Estimate:
        return Estimate(
            self.location + self.spread * estimate.mean,
            self.spread[:, None] * estimate.loadings,
            self.spread**2 * estimate.noise,
            estimate.root,
        )


def _is_unbounded(prior: Any) -> bool:
    return not any(hasattr(prior.support, bound) for bound in ("lower_bound", "upper_bound"))
