"""Whether a variational guide is close to the posterior (Yao and others, 2018)."""

from dataclasses import dataclass

import numpy as np

from latentia.checks.findings import Checked, Finding, warning

_GOOD_K, _FEWEST_DRAWS = 0.7, 100


@dataclass(frozen=True, repr=False)
class GuideCheck(Checked):
    """Whether SVI's guide is close to the posterior. `ok` needs a `pareto_k` of at most 0.7.

    `pareto_k` is the tail index of the importance ratios. Below 0.5 the guide is very close.
    """

    pareto_k: float
    ok: bool
    findings: list[Finding]

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        passed = f"The guide is close to the posterior: Pareto k is {self.pareto_k:.2f}."
        return passed if self.ok else self.warnings[0]


def check_guide(log_ratios: np.ndarray) -> GuideCheck:
    """From log posterior - log guide, up to a constant, at each of the guide's draws."""
    from arviz_stats.base import array_stats

    if len(log_ratios) < _FEWEST_DRAWS:
        raise ValueError(
            f"check_guide needs at least {_FEWEST_DRAWS} draws; this fit has {len(log_ratios)}."
        )
    # ArviZ smooths the weights of leaving a row out, which are minus its argument.
    k = float(array_stats.psislw(log_ratios.max() - log_ratios, r_eff=1.0)[1])
    if k <= _GOOD_K:
        return GuideCheck(k, True, [])
    text = (
        f"The guide is far from the posterior: Pareto k is {k:.2f}, and should be at most "
        f"{_GOOD_K}. Its intervals may be wrong, above all in their tails. Use fit_mcmc."
    )
    return GuideCheck(k, False, [warning("poor_guide", "sampling", text)])
