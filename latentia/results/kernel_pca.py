"""The result of kernel PCA."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from os import PathLike
from typing import Literal, NoReturn, Self

import numpy as np
import pandas as pd

from latentia.baselines.solvers.gram import Gram, Kernel
from latentia.baselines.solvers.kernel_pca import Expansion
from latentia.baselines.solvers.neighbors import nearest
from latentia.baselines.solvers.preimage import Regression, closest_in_feature_space
from latentia.baselines.solvers.tiles import SMALL
from latentia.checks.findings import Finding, failure, warning
from latentia.data.scaling import Scaling
from latentia.data.sources import map_rows
from latentia.data.table import BLOCK_CELLS, Columns, Data, Table
from latentia.errors import DataError, check_choice, counted, warn
from latentia.results.projection import SAMPLE_ROWS, Projection, complete_scores, span
from latentia.results.storage import stored
from latentia.runtime import slices
from latentia.views import Scores, Tables, Training, View

stored("kernel")(Kernel)

_LARGEST_QUIET_ERROR = 1e-5
_NEGLIGIBLE_SHARE = 1e-9
_LEAST_SIMILARITY = 1e-3
_ROWS_PROBED = 30_000


@stored("kernel_pca")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class KernelPCAFit(Projection):
    """Kernel principal components: H K H = V diag(eigenvalues) V', scores V sqrt(eigenvalues).

    Each component's largest training score in absolute value is positive. `trace_left_out` is the
    share of trace(K) that a truncated Cholesky factor misses; `negative_share` is the share of the
    spectrum that an indefinite kernel has below zero.
    """

    trace_left_out: float
    negative_share: float
    _kernel: Kernel
    _index: pd.Index
    _scores: np.ndarray
    # A row's scores are kernel(row, basis) @ coefficients - offsets.
    _basis: np.ndarray
    _coefficients: np.ndarray
    _offsets: np.ndarray
    _centre: np.ndarray
    # Some training rows and their scores, to learn pre-images from.
    _examples: np.ndarray | None
    _example_scores: np.ndarray

    _exported = (
        "n_obs",
        "kernel",
        "gamma",
        "eigenvalues",
        "explained_variance_ratio",
        "scores",
        "solver",
        "converged",
        "trace_left_out",
        "negative_share",
    )

    @property
    def kernel(self) -> str:
        """The kernel's name."""
        return self._kernel.name

    @property
    def gamma(self) -> float | None:
        """As given or as chosen from the data; None for a kernel that has none."""
        return self._kernel.options.get("gamma")

    @property
    def rank(self) -> int | None:
        """The number of columns of the Cholesky factor; None for the other solvers."""
        return len(self._basis) if self.solver == "cholesky" else None

    @property
    def eigenvalues(self) -> pd.Series:
        """(k,), of the centred kernel matrix, not divided by n."""
        return self._per_component(self._variances * (self.n_obs - 1), "eigenvalues")

    @property
    def scores(self) -> pd.DataFrame:
        """(n, k), of the training rows."""
        return pd.DataFrame(self._scores, self._index, self._components.index, copy=True)

    def summary(self) -> pd.DataFrame:
        """For each component its eigenvalue, variance, share of the total, and running share."""
        return pd.concat([self.eigenvalues.rename("eigenvalue"), super().summary()], axis=1)

    def inverse_transform(
        self, scores: Data, *, method: Literal["auto", "fixed_point", "regression"] = "auto"
    ) -> pd.DataFrame:
        """Pre-images (m, p), in the data's units, of `scores` (m, k).

        Args:
            scores: (m, k).
            method: "fixed_point", the default for the RBF kernel, finds the row closest to the
                projection in feature space, which pulls noisy rows onto the shape that the data
                trace. "regression", the default for the others, predicts a row from its scores. For
                a linear kernel that is exact.
        """
        check_choice("method", method, ("auto", "fixed_point", "regression"))
        self._require_rows()
        if method == "fixed_point" and self.kernel != "rbf":
            raise ValueError('method="fixed_point" needs the RBF kernel. Use "regression".')
        function = Scaling.of(self._columns).cells(partial(self._rows_of, method))
        return map_rows(scores, self._components, function, self._columns.index)

    def save(self, path: str | PathLike[str], *, rows: bool = False) -> None:
        """Write this result as netCDF, for `lt.load`. It needs `rows=True`, and a named kernel.

        Args:
            path: the file to write.
            rows: must be True, since new rows are scored against the training rows.
        """
        if self._kernel.function:
            raise ValueError(
                "A fit with a callable kernel cannot be saved, because a file holds no code. Fit "
                'its matrix with kernel="precomputed", or save the scores.'
            )
        super().save(path, rows=rows)

    def _scores_of(self, table: Table) -> np.ndarray:
        self._kernel.check(table, "Kernel PCA")
        return self._kernel.times(table.values, self._basis, self._coefficients) - self._offsets

    def _require_rows(self) -> np.ndarray:
        if self._examples is None:
            raise DataError(
                "A precomputed kernel has no rows to go back to. Fit the rows with a named or "
                "callable kernel."
            )
        return self._examples

    @cached_property
    def _regression(self) -> Regression:
        return Regression.learn(self._example_scores, self._require_rows())

    def _rows_of(self, method: str, table: Table) -> np.ndarray:
        return self._rows_for(complete_scores(table), method)

    def _rows_for(self, scores: np.ndarray, method: str = "auto") -> np.ndarray:
        if (origin := self._kernel.origin) is not None:
            features = self._basis - origin
            return origin + (self._centre @ features + scores @ (self._coefficients.T @ features))
        if self.kernel == "rbf" and method != "regression":
            return self._fixed_points(scores)
        return self._regression(scores)

    def _fixed_points(self, scores: np.ndarray) -> np.ndarray:
        rows = self._require_rows()[nearest(scores, self._example_scores, 1)[1][:, 0]]
        settled = np.empty(len(rows), dtype=bool)
        for part in slices(len(rows), max(BLOCK_CELLS // len(self._basis), SMALL)):
            mixes = self._centre + scores[part] @ self._coefficients.T
            rows[part], settled[part] = closest_in_feature_space(
                self._kernel, self._basis, mixes, rows[part]
            )
        if not settled.all():
            warn(
                f"The pre-image of {counted((~settled).sum(), 'row')} did not converge; "
                'the best found is returned. Keep more components, or use method="regression".'
            )
        return rows

    def _title(self) -> str:
        size = counted(self.n_obs, "row")
        if self.kernel != "precomputed":
            size += f" and {counted(len(self._columns), 'column')}"
        return f"Kernel PCA: {counted(self.n_components, 'component')} of {size}"

    def _about(self) -> list[str]:
        return [
            "The components are the leading eigenvectors of the centred kernel matrix: PCA in the "
            "kernel's feature space. There is no probability model, so there are no intervals."
        ]

    def _numbered(self) -> Self:
        n = len(self._index)
        columns = Columns.numbered(n) if self.kernel == "precomputed" else self._columns
        return replace(super()._numbered(), _index=pd.RangeIndex(n), _columns=columns)

    def _without_rows(self) -> NoReturn:
        raise ValueError(
            "Kernel PCA places new rows by the training rows, so its file must hold them. "
            "Save it with rows=True, or share its summary() instead."
        )

    def _training(self) -> Training:
        held = self._examples
        rows = None if held is None else Table(held, self._columns, pd.RangeIndex(len(held)))
        return Training(self.n_obs, self._columns, rows, precomputed=self.kernel == "precomputed")

    def __view__(self) -> View:
        scores = Scores(self._components.index, self._scores_of, own=self._scores)
        return replace(super().__view__(), scores=scores)

    def _tables(self) -> Tables:
        return {"Explained variance in feature space": self.summary()}

    def _facts(self) -> list[str]:
        facts = [f"Kernel: {self._kernel.describe()}. Solver: {self.solver}."]
        if self.rank is not None:
            facts.append(_truncation(self.rank, self.trace_left_out))
        return facts


def kernel_pca_result(
    found: Expansion, gram: Gram, table: Table, solver: str, rank_was_asked: bool
) -> KernelPCAFit:
    n = len(table)
    if not found.eigenvalues.any():
        raise DataError(
            f"The centred kernel ({gram.kernel.describe()}) has no positive eigenvalue above "
            f"rounding: it tells no rows apart. {_more_contrast(gram.kernel)}"
        )
    notes = [*_bandwidth_note(gram), *_spectrum_notes(found, gram.kernel, solver)]
    if found.left_out > _NEGLIGIBLE_SHARE and not rank_was_asked:
        notes.append(
            warning(
                "approximate_kernel",
                "sampling",
                f"The kernel of {n:,} rows is too large to hold, so the result is approximate. "
                f"{_truncation(len(found.basis), found.left_out)} Set rank to choose the trade.",
            )
        )
    some = np.random.default_rng(0).choice(n, min(n, SAMPLE_ROWS), replace=False)
    # An indefinite kernel's shares are of its positive part.
    positive = found.trace * (1 - found.negative_share) / (1 - 2 * found.negative_share or 1)
    return KernelPCAFit(
        n_obs=n,
        solver=solver,
        converged=found.converged,
        trace_left_out=found.left_out,
        negative_share=found.negative_share,
        findings=notes,
        _columns=table.columns,
        _variances=found.eigenvalues / (n - 1),
        _total_variance=float(max(positive, found.eigenvalues.sum())) / (n - 1),
        _kernel=gram.kernel,
        _index=table.index,
        _scores=found.scores,
        _basis=gram.basis(found.basis),
        _coefficients=found.coefficients,
        _offsets=found.offsets,
        _centre=found.centre,
        _examples=None if gram.kernel.name == "precomputed" else table.values[some],
        _example_scores=found.scores[some],
    )


def _truncation(rank: int, left_out: float) -> str:
    return f"A factor of rank {rank:,} leaves out {100 * left_out:.3g}% of the kernel's trace."


def _more_contrast(kernel: Kernel) -> str:
    if kernel.name in ("rbf", "laplacian"):
        return "If gamma is too small for these units, raise it or leave it as None."
    return "If the columns have large offsets, centre them."


def _bandwidth_note(gram: Gram) -> list[Finding]:
    if gram.kernel.name not in ("rbf", "laplacian"):
        return []
    others = gram.rows[:: -(-len(gram) // _ROWS_PROBED)]
    similarities = gram.kernel(others[:: -(-len(others) // SMALL)], others)
    # A row's copies say nothing about the bandwidth.
    if np.median(similarities.sum(axis=1, where=similarities < 1 - 1e-9)) > _LEAST_SIMILARITY:
        return []
    if similarities.min() > _LEAST_SIMILARITY:
        return []
    return [
        warning(
            "bandwidth",
            "fit",
            f"gamma={gram.kernel.options['gamma']:.4g} is too large for these units: most rows are "
            "like no other, the kernel is close to the identity and the components mean little. "
            "Lower gamma, or leave it as None to take the bandwidth from the data.",
        )
    ]


def _spectrum_notes(found: Expansion, kernel: Kernel, solver: str) -> list[Finding]:
    notes = []
    values, n_real = found.eigenvalues, np.count_nonzero(found.eigenvalues)
    if not found.converged:
        notes.append(
            failure(
                "not_converged",
                "sampling",
                'The iterative solver did not converge. Raise max_iter or use solver="dense".',
            )
        )
    if found.negative_share:
        notes.append(
            warning(
                "indefinite_kernel",
                "data",
                "The kernel is indefinite (not positive semidefinite): negative eigenvalues make "
                f"up {'' if solver == 'dense' else 'at least '}{100 * found.negative_share:.3g}% "
                "of its centred spectrum. Only the positive part is kept.",
            )
        )
    if n_real < len(values):
        notes.append(
            warning(
                "empty_components",
                "identification",
                f"The centred kernel has rank {n_real} above rounding, so the scores of "
                f"{span(int(n_real) + 1, len(values))} are zero. Lower n_components.",
            )
        )
    if found.noise > _LARGEST_QUIET_ERROR * values[0]:
        notes.append(
            warning(
                "lost_digits",
                "sampling",
                f"The kernel ({kernel.describe()}) is so nearly constant that centring it has lost "
                f"digits. {_more_contrast(kernel)}",
            )
        )
    return notes
