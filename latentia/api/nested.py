"""The test of one fit against that of a larger model."""

from dataclasses import dataclass, field

from scipy.special import chdtrc

from latentia.api.comparison import require_same_data
from latentia.errors import DataError, listing, warn
from latentia.inference.ordinal.least_squares import difference_test
from latentia.results.factor.estimate import FactorEstimate, design_of

_ROUNDING = 1e-6  # in chi-square a row


@dataclass(frozen=True)
class LikelihoodRatio:
    """A test of two nested models, with `df` degrees of freedom and its `pvalue`.

    `chisq` is the difference of the fits' plain chi-squares / `scaling_factor` + `shift`.
    """

    chisq: float
    df: int
    pvalue: float
    scaling_factor: float = 1.0
    shift: float = field(default=0.0, repr=False)


def likelihood_ratio_test(smaller: FactorEstimate, larger: FactorEstimate) -> LikelihoodRatio:
    """Test a factor model's fit against that of a larger model, to the same rows.

    For `fit_ml`, chisq = 2 (larger log L - smaller log L). With `robust` it is scaled as by Satorra
    and Bentler (2001). For `fit_wls` the difference is scaled and shifted as by Satorra (2000).

    Args:
        smaller: the larger model with some parameters fixed or equal, which is not checked.
        larger: fitted by the same method, with the same groups and options.
    """
    fits = {"smaller": smaller, "larger": larger}
    for name, fit in fits.items():
        if not isinstance(fit, FactorEstimate):
            raise TypeError(
                f"{name} must be a factor model's fit by fit_ml or fit_wls, not a "
                f"{type(fit).__name__}. For other fits, use lt.compare."
            )
        if not fit.converged:
            raise ValueError(f"The {name} fit did not converge, so it cannot be tested.")
    require_same_data(fits)
    first, second = design_of(smaller), design_of(larger)
    if unlike := [name for name, value in first.shared.items() if second.shared[name] != value]:
        raise DataError(f"The two fits differ in {listing(unlike)}. Fit both in the same way.")
    if (df := second.size - first.size) <= 0:
        raise ValueError(
            "The fits have equal degrees of freedom, so neither is nested in the other. Use "
            "lt.compare."
            if df == 0
            else f"The first fit has {-df} more parameters than the second. Pass the smaller first."
        )
    factor, shift = 1.0, 0.0
    if first.least_squares and second.least_squares:
        test = difference_test(first.least_squares, second.least_squares)
        difference, factor, shift = test.chisq, test.scaling_factor, test.shift
    else:
        difference = 2 * (larger.log_likelihood - smaller.log_likelihood)
    if difference < -_ROUNDING * larger.n_obs:
        raise ValueError(
            f"The larger model fits worse, by {-difference:.3g} in chi-square. Either the smaller "
            "is not nested in it, or it stopped at a local optimum; try more n_starts, or "
            "another seed."
        )
    if first.n_factors != second.n_factors or first.on_boundary or second.on_boundary:
        warn(
            "The fits differ in their number of factors, or one is on a boundary. The statistic "
            "then need not follow a chi-square law, and the p-value is only a guide."
        )
    if first.shared["robust"]:
        ends = [fit.fit_indices for fit in (smaller, larger)]
        traces = [end["df"] * end["scaling_factor"] if end["df"] else 0.0 for end in ends]
        if not (factor := float(traces[0] - traces[1]) / df) > 0:
            raise ValueError(
                f"The scaled difference test is not defined: its scaling factor is {factor:.3g}. "
                "Test fits without robust=True, or use lt.compare."
            )
    chisq = float(max(difference, 0.0) / factor + shift)
    return LikelihoodRatio(chisq, df, float(chdtrc(df, chisq)), factor, float(shift))
