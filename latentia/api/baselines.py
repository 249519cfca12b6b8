"""The deterministic methods that users hold: PCA, kernel PCA and spectral clustering."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral, Real
from typing import Literal

import jax
import numpy as np

from latentia.baselines.solvers import graph, in_place, kernel_pca
from latentia.baselines.solvers import pca as pca_solvers
from latentia.baselines.solvers.gram import (
    FORMULAS,
    SMALLEST_SPREAD,
    Gram,
    Kernel,
    KernelFunction,
    KernelName,
    require_measurable,
)
from latentia.baselines.solvers.neighbors import neighbourhood_radius, typical_distance
from latentia.baselines.solvers.spectral import neighbour_spectrum, spectrum
from latentia.checks.findings import announced
from latentia.data.keep_codes import takes_keep_codes
from latentia.data.scatter import Scatter
from latentia.data.screening import screened
from latentia.data.sources import Rows, as_unscanned, in_memory
from latentia.data.table import Data, Table
from latentia.data.weights import Weights
from latentia.errors import DataError, check_choice, check_count, counted
from latentia.linalg import eigen
from latentia.results.kernel_pca import KernelPCAFit, kernel_pca_result
from latentia.results.pca import PCAFit, pca_result
from latentia.results.spectral import METHOD, SpectralFit, spectral_result
from latentia.runtime import double_precision, shows_progress

Affinity = Literal["auto", "nearest_neighbors", "rbf", "precomputed"]

_DEFAULT_RANK = 500
_NEIGHBOURS_IN_BANDWIDTH = 3
_AFFINITY_OPTIONS = {"nearest_neighbors": ("n_neighbors",), "rbf": ("gamma",), "precomputed": ()}
_SOLVER_OPTIONS = {"dense": (), "iterative": ("tolerance", "max_iter"), "cholesky": ("rank",)}


@dataclass(frozen=True)
class PCA:
    """Principal component analysis: the SVD of the centred table.

    Args:
        n_components: a count k, a share of the variance between 0 and 1, or None for all.
        scale: give each column unit variance first.
        whiten: give each score unit variance.
        solver: "covariance", "gram", "svd", "randomized", or "auto" for the quickest that is
            accurate.
    """

    n_components: int | float | None = 2
    _: KW_ONLY
    scale: bool = False
    whiten: bool = False
    solver: pca_solvers.Solver = "auto"

    def __post_init__(self) -> None:
        wanted = self.n_components
        check_choice("solver", self.solver, pca_solvers.SOLVERS)
        for name in ("scale", "whiten"):
            if not isinstance(value := getattr(self, name), bool | np.bool_):
                raise ValueError(f"{name} must be True or False, not {value!r}.")
        if isinstance(wanted, Integral):
            object.__setattr__(self, "n_components", check_count("n_components", wanted))
        elif isinstance(wanted, Real) and 0 < float(wanted) < 1:
            object.__setattr__(self, "n_components", float(wanted))
        elif wanted is not None:
            raise ValueError(
                "n_components must be a whole number, a share of the variance between 0 and 1, or "
                f"None for all; not {wanted!r}."
            )
        if self.solver == "randomized" and not isinstance(self.n_components, int):
            raise ValueError('solver="randomized" needs a whole number as n_components.')

    @double_precision()
    @shows_progress("Fitting")
    @takes_keep_codes
    def fit(
        self,
        data: Data,
        *,
        weights: Weights | None = None,
        seed: int = 0,
        progress: bool = True,
        keep_codes: bool = False,
    ) -> PCAFit:
        """Fit complete rows (n, p), in memory, streamed or distributed, or their `Moments`.

        Args:
            data: (n, p). A SciPy sparse matrix stays sparse, and a JAX array on its device.
            weights: counts (n,), or the name of their column.
            seed: of the random numbers.
            progress: show a bar if it takes long.
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        seed = check_count("seed", seed, 0)
        options = self.n_components, bool(self.scale), self.solver, seed
        source: Rows | Scatter
        if (own := in_place.decompose(data, weights, *options)) is not None:
            found, source = own
        else:
            source = as_unscanned(data, weights=weights)
            found = pca_solvers.decompose(source, *options)
            if isinstance(source, Table):
                screened(source, found.margins.squares / found.margins.n_obs)
        return announced(pca_result(found, source, bool(self.whiten), seed))


@dataclass(frozen=True)
class KernelPCA:
    """PCA in a kernel's feature space: the eigenpairs of H K H, with H = I - 11'/n.

    Args:
        n_components: k, the number of eigenpairs.
        kernel: "rbf", exp(-gamma |x - y|^2); "laplacian", exp(-gamma |x - y|_1); "poly", (gamma x.y
            + coef0)^degree; "linear"; "cosine"; "precomputed"; or a function from arrays (n, p) and
            (m, p) to their (n, m) matrix.
        gamma: by default it follows the data.
        degree, coef0: by default 3 and 1.
        solver: "dense"; "iterative"; "cholesky", which never forms K (n, n); or "auto".
        rank: the most columns of the factor that "cholesky" keeps.
        tolerance, max_iter: the relative residual at which "iterative" stops, and its most steps.
    """

    n_components: int = 2
    _: KW_ONLY
    kernel: KernelName | KernelFunction = "rbf"
    gamma: float | None = None
    degree: int | None = None
    coef0: float | None = None
    solver: kernel_pca.Solver = "auto"
    rank: int | None = None
    tolerance: float | None = None
    max_iter: int | None = None

    def __post_init__(self) -> None:
        check_count("n_components", self.n_components)
        check_choice("solver", self.solver, kernel_pca.SOLVERS)
        if not callable(self.kernel):
            check_choice("kernel", self.kernel, (*FORMULAS, "precomputed"))
        for name, least in (("degree", 1), ("max_iter", 1), ("rank", self.n_components)):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), least)
        _check_number("gamma", self.gamma, above=0)
        _check_number("tolerance", self.tolerance, above=0)
        _check_number("coef0", self.coef0)
        taken = FORMULAS[self._kernel_name][1] if self._kernel_name in FORMULAS else ()
        _refuse_unused(self, FORMULAS["poly"][1], taken, f"a {self._kernel_name} kernel")
        if self._solver != "auto":
            options = ("rank", "tolerance", "max_iter")
            _refuse_unused(self, options, _SOLVER_OPTIONS[self._solver], f"solver {self._solver!r}")

    @double_precision()
    @shows_progress("Fitting")
    @takes_keep_codes
    def fit(
        self, data: Data, *, seed: int = 0, progress: bool = True, keep_codes: bool = False
    ) -> KernelPCAFit:
        """Fit complete rows (n, p) held in memory or, if "precomputed", their kernel (n, n).

        Args:
            data: (n, p), or (n, n).
            seed: of the random numbers.
            progress: show a bar if it takes long.
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        rng = np.random.default_rng(check_count("seed", seed, 0))
        table = in_memory(data, "Kernel PCA", square_ok=self.kernel == "precomputed")
        count = int(self.n_components)
        if count > len(table):
            raise DataError(
                f"{counted(len(table), 'row')} cannot give {count} components. Lower n_components."
            )
        _require_distinct_rows(table, 2, "Kernel PCA")
        gram = Gram.checked(self._kernel_for(table), table, "Kernel PCA")
        gram = replace(gram, device=data.device if isinstance(data, jax.Array) else None)
        solver = kernel_pca.choose_solver(gram, count) if self._solver == "auto" else self._solver
        if solver == "dense":
            found = kernel_pca.solve_dense(gram, count)
        elif solver == "iterative":
            limits = self.tolerance or eigen.TOLERANCE, self.max_iter or eigen.MAX_PRODUCTS
            found = kernel_pca.solve_iterative(gram, count, rng, *limits)
        else:
            rank = self.rank or max(_DEFAULT_RANK, 2 * count)
            found = kernel_pca.solve_cholesky(gram, count, rng, int(rank))
        return announced(kernel_pca_result(found, gram, table, solver, self._solver != "auto"))

    @property
    def _kernel_name(self) -> str:
        return "callable" if callable(self.kernel) else self.kernel

    @property
    def _solver(self) -> str:
        """The solver that was named, or that the options given belong to."""
        if self.solver != "auto":
            return self.solver
        return next(_owners(self, _SOLVER_OPTIONS), "auto")

    def _kernel_for(self, table: Table) -> Kernel:
        name, rows = self._kernel_name, table.values
        if callable(self.kernel):
            return Kernel(name, {}, function=self.kernel)
        if name == "linear":
            return Kernel(name, {}, origin=rows.mean(axis=0))
        if name in ("precomputed", "cosine"):
            return Kernel(name, {})
        if self.gamma:
            gamma = float(self.gamma)
        elif name == "poly":
            gamma = _inverse(np.einsum("ij,ij->", rows, rows) / len(rows))
        else:
            gamma = _inverse(
                typical_distance(rows, "sqeuclidean" if name == "rbf" else "cityblock")
            )
        if name != "poly":
            return Kernel(name, {"gamma": gamma})
        coef0 = 1.0 if self.coef0 is None else float(self.coef0)
        return Kernel(name, {"gamma": gamma, "degree": int(self.degree or 3), "coef0": coef0})


@dataclass(frozen=True)
class SpectralClustering:
    """k-means on the bottom eigenvectors of I - D^-1/2 W D^-1/2, for an affinity graph W.

    Args:
        n_clusters: k, the number of clusters and of eigenvectors.
        affinity: W (n, n) is "nearest_neighbors"; "rbf", exp(-gamma |x - y|^2); or "precomputed".
            "auto" is "rbf" if `gamma` is given, and else "nearest_neighbors".
        gamma: by default it follows the distances between neighbours.
        n_neighbors: the others that each row is linked to, by default about log2 n.
    """

    n_clusters: int = 2
    _: KW_ONLY
    affinity: Affinity = "auto"
    gamma: float | None = None
    n_neighbors: int | None = None

    def __post_init__(self) -> None:
        check_count("n_clusters", self.n_clusters)
        check_choice("affinity", self.affinity, ("auto", *_AFFINITY_OPTIONS))
        _check_number("gamma", self.gamma, above=0)
        if self.n_neighbors is not None:
            check_count("n_neighbors", self.n_neighbors)
        taken = _AFFINITY_OPTIONS[self._affinity]
        _refuse_unused(self, ("gamma", "n_neighbors"), taken, f"affinity {self._affinity!r}")

    @double_precision()
    @shows_progress("Fitting")
    @takes_keep_codes
    def fit(
        self, data: Data, *, seed: int = 0, progress: bool = True, keep_codes: bool = False
    ) -> SpectralFit:
        """Fit complete rows (n, p) held in memory or, if "precomputed", their affinities (n, n).

        Args:
            data: (n, p), or (n, n).
            seed: of the random numbers.
            progress: show a bar if it takes long.
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        rng = np.random.default_rng(check_count("seed", seed, 0))
        table = in_memory(data, METHOD, square_ok=self.affinity == "precomputed")
        n_clusters = int(self.n_clusters)
        n, gamma, n_neighbors = len(table), None, None
        for name in ("n_clusters", "n_neighbors"):
            if (getattr(self, name) or 0) >= n:
                raise DataError(
                    f"{name}={getattr(self, name)} needs more rows than that; got {n}. Lower it."
                )
        _require_distinct_rows(table, max(n_clusters, 2), f"{METHOD} with n_clusters={n_clusters}")
        if self._affinity == "nearest_neighbors":
            given = self.n_neighbors and int(self.n_neighbors)
            n_neighbors, found = neighbour_spectrum(table.values, n_clusters, given, rng)
        elif self._affinity == "rbf":
            graph.require_room(n)
            gamma = float(
                self.gamma
                or _inverse(neighbourhood_radius(table.values, _NEIGHBOURS_IN_BANDWIDTH) ** 2)
            )
            links = graph.kernel_graph(Kernel("rbf", {"gamma": gamma}), table)
            found = spectrum(links, n_clusters, rng)
        else:
            found = spectrum(graph.kernel_graph(Kernel("precomputed", {}), table), n_clusters, rng)
        return announced(spectral_result(found, table, self._affinity, gamma, n_neighbors, rng))

    @property
    def _affinity(self) -> str:
        if self.affinity != "auto":
            return self.affinity
        return next(_owners(self, _AFFINITY_OPTIONS), "nearest_neighbors")


def _owners(model: object, options: Mapping[str, Collection[str]]) -> Iterator[str]:
    """The choices for which `model` was given an option."""
    return (k for k, names in options.items() if any(getattr(model, n) is not None for n in names))


def _refuse_unused(
    model: object, names: Collection[str], taken: Collection[str], user: str
) -> None:
    for name in names:
        if name not in taken and getattr(model, name) is not None:
            raise ValueError(f"{name} has no effect with {user}. Leave it out.")


def _check_number(name: str, value: object, above: float = -np.inf) -> None:
    is_fit = (
        isinstance(value, Real) and not isinstance(value, bool) and above < float(value) < np.inf
    )
    if value is not None and not is_fit:
        bound = f" above {above}" if np.isfinite(above) else ""
        raise ValueError(f"{name} must be a finite number{bound}, or None; not {value!r}.")


def _inverse(size: float) -> float:
    if not 1e-300 < size < 1e300:
        raise DataError("Squared distances overflow or underflow in these units. Rescale the data.")
    return 1 / float(size)


def _require_distinct_rows(table: Table, least: int, method: str) -> None:
    require_measurable(table, method)
    if 0 < np.ptp(table.values, axis=0).max() < SMALLEST_SPREAD:
        raise DataError("The rows differ by too little to square. Use smaller units.")
    seen: set[bytes] = set()
    for row in table.values:
        seen.add((row + 0.0).tobytes())
        if len(seen) == least:
            return
    raise DataError(f"{method} needs at least {least} distinct rows; these have {len(seen)}.")
