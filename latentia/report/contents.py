"""What a page says of the model and its estimates."""

from typing import Any

import numpy as np
import pandas as pd

from latentia.errors import counted
from latentia.plots.subsets import column_note, strongest, unit_free_loadings
from latentia.report.blocks import MOST_ROWS, Block, Paragraph, grid
from latentia.results.adequacy import Adequacy
from latentia.results.factor.fit import FactorFit
from latentia.results.gaussian import GaussianFit
from latentia.results.kernel_pca import KernelPCAFit
from latentia.results.mixture.fit import MixtureFit
from latentia.results.model_fit import MaximumLikelihood
from latentia.results.pca import PCAFit
from latentia.results.posterior import Posterior
from latentia.results.result import Result
from latentia.results.spectral import SpectralFit

_SALIENT_LOADING = 0.3
_MOST_SUMMARISED = 5_000
_DESCRIPTIONS: dict[type, str] = {
    FactorFit: "Each row is x = mean + L z + noise, where z holds the factors, each normal with "
    "variance 1, and L the loadings. The noise is normal and independent between columns. A "
    "standardised loading is a loading over its column's implied standard deviation, and a "
    "uniqueness is the share of a column's variance that the factors leave.",
    MixtureFit: "Each row belongs to cluster c with probability weight(c), and is then normal "
    "about that cluster's mean, with one variance in every direction.",
    GaussianFit: "Each row is normal, with a mean and an unrestricted covariance.",
    PCAFit: "The components are the orthogonal directions along which the centred rows vary most. "
    "Variances have divisor n - 1. There is no probability model, so there are no intervals.",
    KernelPCAFit: "The components are the leading eigenvectors of the centred kernel matrix: PCA "
    "in the kernel's feature space. There is no probability model, so there are no intervals.",
    SpectralFit: "Rows are placed by the bottom eigenvectors of their graph's normalised Laplacian "
    "and grouped there by k-means. There is no probability model, so there are no intervals.",
    Adequacy: "KMO sets correlations against partial correlations: near 1 the columns share "
    "factors, and at 0.5 or below they do not. SMC is a column's squared multiple correlation with "
    "the others. Bartlett's test asks whether all correlations are zero.",
}


def estimates(result: Result) -> list[Block]:
    blocks: list[Block] = [_estimates_grid(result, *item) for item in result._tables().items()]
    if isinstance(result, Posterior):
        if sum(draws[0].size for draws in result._draws.values()) <= _MOST_SUMMARISED:
            caption = "All parameters in the data's units, with 90% intervals"
            blocks.append(grid(caption, result.summary(), folded=True))
        else:
            blocks.append(Paragraph("There are too many parameters to list; run summary()."))
    elif isinstance(result, FactorFit):
        blocks.append(grid("All estimates in the data's units", result.summary(), folded=True))
    return blocks


def model(result: Result) -> list[Block]:
    texts = [text for kind, text in _DESCRIPTIONS.items() if isinstance(result, kind)]
    blocks: list[Block] = [Paragraph(" ".join([*texts, *_particulars(result)]))]
    if isinstance(result, FactorFit) and result._pattern is not None:
        own = [", ".join(map(str, result._columns.where(free))) for free in result._pattern.T]
        table = pd.DataFrame({"columns": own}, index=result._factors)
        blocks.append(grid("Factors", table, prose=True))
    if isinstance(result, Posterior):
        blocks.append(grid("Priors", pd.Series(result.priors).to_frame("prior"), prose=True))
    elif isinstance(result, MaximumLikelihood):
        beside = " beside the means" * result._means_uncounted
        count = counted(result.n_parameters, "free parameter")
        blocks.append(Paragraph(f"The model has {count}{beside}. Priors play no part in this fit."))
    return blocks


def _particulars(result: Any) -> list[str]:
    if isinstance(result, MixtureFit):
        return ["All clusters share that variance."] * result.shared_variance
    if not isinstance(result, FactorFit):
        return []
    found = ["All columns share one noise variance."] * result._shared_noise
    if result.n_factors > 1:
        correlated = "factor_correlations" in result._parameters
        found.append(
            "The factors may correlate." if correlated else "The factors are uncorrelated."
        )
        found += [f"Rotation: {result.rotation}."] * (result._pattern is None)
    return found


def _estimates_grid(result: Result, caption: str, table: pd.DataFrame) -> Block:
    """A table with a line for each column keeps the strongest, and marks salient loadings."""
    if not isinstance(result, FactorFit | PCAFit):
        return grid("Each column" if isinstance(result, Adequacy) else caption, table)
    loadings = unit_free_loadings(result)
    q = loadings.shape[1]
    if not (q and table.index.equals(loadings.index) and table.shape[1] >= q):
        return grid(caption, table)
    kept = strongest(loadings.to_numpy(), MOST_ROWS)
    notes, strong = column_note(len(kept), len(table)), np.zeros(table.shape, bool)
    if isinstance(result, FactorFit) and caption.startswith("Standardised loadings"):
        strong[:, :q] = loadings.abs() >= _SALIENT_LOADING
        notes.insert(0, f"Loadings of {_SALIENT_LOADING} or more in size are bold.")
        if result._pattern is not None:
            fixed = np.zeros(table.shape, bool)
            fixed[:, :q] = ~result._pattern & (loadings.to_numpy() == 0)
            table = table.mask(fixed)
            notes.insert(1, "Blank ones are fixed at zero.")
    return grid(caption, table.iloc[kept], " ".join(notes), strong=strong[kept])
