"""The classes that saved results open as."""

from pkgutil import resolve_name

from latentia.results import format1, format2, storage
from latentia.results.adequacy import Adequacy
from latentia.results.average import Average
from latentia.results.continuation import Continuation
from latentia.results.factor.estimate import FactorEstimate
from latentia.results.factor.fit import FactorFit
from latentia.results.factor.posterior import FactorPosterior
from latentia.results.factor.row_means import RowMeans
from latentia.results.gaussian import GaussianMLFit, GaussianPosterior
from latentia.results.invariance import Invariance
from latentia.results.mixture.counts import CountPosterior
from latentia.results.mixture.fit import MixtureFit
from latentia.results.mixture.point import MixtureML, MixturePartition
from latentia.results.mixture.posterior import MixturePosterior
from latentia.results.omitted import OmittedRows
from latentia.results.ordinal.polychoric import Polychoric
from latentia.results.scales import Reliability, ScaleScores
from latentia.results.series.estimate import SeriesEstimate
from latentia.results.series.fit import SeriesFit
from latentia.results.series.posterior import SeriesPosterior

# The class that each tag in a file opens as. A class may move or be renamed; its tag stays.
# The baselines are given by name, since their modules import JAX.
CLASSES: dict[str, type | str] = {
    **storage.PARTS,
    "adequacy": Adequacy,
    "average": Average,
    "continuation": Continuation,
    "factor": FactorFit,
    "factor_estimate": FactorEstimate,
    "factor_posterior": FactorPosterior,
    "gaussian_ml": GaussianMLFit,
    "gaussian_posterior": GaussianPosterior,
    "invariance": Invariance,
    "kernel": "latentia.baselines.solvers.gram:Kernel",
    "kernel_pca": "latentia.results.kernel_pca:KernelPCAFit",
    "mixture": MixtureFit,
    "mixture_count_posterior": CountPosterior,
    "mixture_ml": MixtureML,
    "mixture_partition": MixturePartition,
    "mixture_posterior": MixturePosterior,
    "omitted_rows": OmittedRows,
    "polychoric": Polychoric,
    "pca": "latentia.results.pca:PCAFit",
    "reliability": Reliability,
    "row_means": RowMeans,
    "scale_scores": ScaleScores,
    "series": SeriesFit,
    "series_estimate": SeriesEstimate,
    "series_posterior": SeriesPosterior,
    "spectral_clustering": "latentia.results.spectral:SpectralFit",
}


def class_of(tag: str) -> type:
    found = CLASSES[tag]
    return resolve_name(found) if isinstance(found, str) else found


def build(version: int, tag: str, fields: storage.Fields) -> object:
    """An object of a file of that format, as one of today's."""
    if version == 1:
        if tag in format1.DISSOLVED:
            return fields
        fields = format1.upgraded(tag, fields)
    if version <= 2:
        tag, fields = format2.upgraded(tag, fields)
    return storage.instance(class_of(tag), fields)
