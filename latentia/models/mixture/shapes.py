"""The shapes by name, and their parameters as results hold them."""

from typing import Literal, NamedTuple, get_args

import numpy as np

from latentia.errors import check_choice, check_count
from latentia.linalg.arrays import Array, Arrays
from latentia.models.mixture.clusters import Clusters
from latentia.models.mixture.covariance import Covariance
from latentia.models.mixture.full import Full
from latentia.models.mixture.low_rank import LowRank
from latentia.models.mixture.priors import MixturePriors, is_conjugate
from latentia.models.mixture.spherical import Spherical
from latentia.models.mixture.student import Student

CovarianceName = Literal["spherical", "diagonal", "full", "factor"]


class Shape(NamedTuple):
    name: CovarianceName
    shared: bool
    n_factors: int = 0
    df: float | None = np.inf  # None if it is estimated

    @classmethod
    def checked(
        cls, name: CovarianceName, shared: bool, n_factors: int | None, df: float | None
    ) -> "Shape":
        check_choice("covariance", name, get_args(CovarianceName))
        if not isinstance(shared, bool | np.bool_):
            raise ValueError(f"shared must be True or False, not {shared!r}.")
        if (name == "factor") == (n_factors is None):
            raise ValueError("n_factors and covariance='factor' go together.")
        count = 0 if n_factors is None else check_count("n_factors", n_factors)
        return cls(name, bool(shared), count, df)

    def require_suitable(self, priors: MixturePriors) -> None:
        if priors.loadings is not None and not self.n_factors:
            raise ValueError("A prior on loadings is for covariance='factor'.")
        if self.name == "full" and not is_conjugate(priors, means=False):
            raise ValueError(
                "Full covariances have an inverse Wishart prior, which follows from an "
                "InverseGamma on variances. They take no other family, and no sds."
            )

    def sites(self, d: int) -> dict[str, tuple[int, ...]]:
        """The shape of each of one cluster's parameters, beside its weight and mean."""
        by_name: dict[str, dict[str, tuple[int, ...]]] = {
            "spherical": {"variances": ()},
            "diagonal": {"variances": (d,)},
            "full": {"covariances" if self.df == np.inf else "scatters": (d, d)},
            "factor": {"loadings": (d, self.n_factors), "noise_variances": (d,)},
        }
        return by_name[self.name]

    @property
    def label(self) -> str:
        return "shared " * self.shared + self.name

    @property
    def covariance(self) -> Covariance:
        shapes: dict[str, Covariance] = {
            "spherical": Spherical(self.shared),
            "full": Full(self.shared),
        }
        normal = shapes.get(self.name, LowRank(self.shared, self.n_factors))
        return normal if self.df == np.inf else Student(normal, self.df)


def named(covariance: Covariance, clusters: Clusters) -> Arrays:
    own = {name: np.asarray(x) for name, x in covariance.named(clusters.variances).items()}
    return {"weights": clusters.weights, "means": clusters.means, **own}


def clusters_from(covariance: Covariance, parameters: dict[str, Array] | Arrays) -> Clusters:
    own = dict(parameters)
    return Clusters._make([own["weights"], own["means"], covariance.packed(own)])


def rescaled(parameters: Arrays, offset: np.ndarray, unit: np.ndarray) -> Arrays:
    """Those of the rows `offset` + `unit` x, where `unit` is (d,), or (1,) for spheres."""
    by_name = {"means": unit, "loadings": unit[:, None], "variances": unit**2}
    by_name["noise_variances"] = unit**2
    found = {
        name: x * unit * unit[:, None]
        if name in ("covariances", "scatters")
        else x * by_name.get(name, 1)
        for name, x in parameters.items()
    }
    return found | {"means": found["means"] + offset}
