"""Whether a posterior can be trusted, in plain words."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from latentia.checks.findings import Area, Finding, failure, note, texts
from latentia.errors import counted
from latentia.inference.convergence import rhat_and_ess

MOST_RHAT = 1.01
LEAST_ESS = 400
MOST_MONITORED = 2_000
_DIFFERENT_MODES_RHAT, _DRAWS_TO_TELL_MODES = 1.2, 500
_NO_OVERLAP_RHAT = 1.5
# What a longer run aims at. Below an ESS of 1,000, chance alone takes some R-hat past 1.01.
_AIMED_ESS, _AIMED_RHAT = 1_000, 1.005
_MARGIN = 2  # of advice, since a short run's ESS tends to be too high
_DRAWS_IF_UNKNOWN = 20_000  # in all chains together
# What is found from the aligned draws, and so is found anew after a rotation.
MIXING_CODES = ("too_few_draws", "high_rhat", "low_ess", "divergences", "divergences_unchecked")


class Monitored(NamedTuple):
    """One group of quantities whose convergence is checked."""

    draws: np.ndarray  # (chain, draw, k)
    label: Callable[[int], str]


class Lengths(NamedTuple):
    """What advice to draw more must know of a run."""

    chains: int
    draws: int  # of each chain
    can_extend: bool
    has_rivals: bool  # modes that the draws weigh wrongly


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """The three verdicts on a posterior.

    `reasons` say why the fit should not be trusted, and what to try; `notes` only inform.

    `ok` needs all three verdicts: `sampled`, `identified` and `fits`.
    `table` has the largest R-hat and the smallest bulk ESS of each group of quantities.

    Attributes:
        divergences: their number, or None if they were not checked.
    """

    findings: list[Finding]
    table: pd.DataFrame
    divergences: int | None  # None if the draws came without a record of them

    @property
    def reasons(self) -> list[str]:
        """The sentences of the findings that fail a verdict."""
        return texts(self.findings, "failure")

    @property
    def notes(self) -> list[str]:
        """The sentences of the findings that only inform."""
        return texts(self.findings, "note")

    @property
    def ok(self) -> bool:
        """Whether every verdict passes."""
        return not self.reasons

    @property
    def sampled(self) -> bool:
        """Whether the engine did its job, so that the draws stand for the posterior."""
        return self._passes("sampling")

    @property
    def identified(self) -> bool:
        """Whether the data determine the estimates."""
        return self._passes("identification")

    @property
    def fits(self) -> bool:
        """Whether the model describes these data, as far as the checks can see."""
        return self._passes("fit") and self._passes("data")

    @property
    def verdicts(self) -> list[str]:
        """The three verdicts, a line each."""
        count = self.divergences
        divergences = "divergences unchecked" if count is None else counted(count, "divergence")
        figures = (
            f" Largest R-hat {self.max_rhat:.3f}, smallest bulk ESS {self.min_ess:,.0f}, "
            f"{divergences}."
        )
        return [
            f"Sampling: {'passed' if self.sampled else 'FAILED'}."
            + figures * bool(len(self.table)),
            f"Identification: {'passed' if self.identified else 'NOT identified'}.",
            f"Fit: {'passed' if self.fits else 'POOR'}.",
        ]

    @property
    def max_rhat(self) -> float:
        """The largest R-hat in `table`."""
        return float(self.table["max_rhat"].max(skipna=False))

    @property
    def min_ess(self) -> float:
        """The least effective sample size in `table`."""
        return float(self.table["min_ess"].min(skipna=False))

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        remarks = [
            *(f"- {text}" for text in self.reasons),
            *(f"Note: {text}" for text in self.notes),
        ]
        return "\n".join([*self.verdicts, *remarks])

    def _passes(self, area: Area) -> bool:
        return not any(f.area == area and f.severity == "failure" for f in self.findings)


def convergence_table(groups: dict[str, Monitored]) -> pd.DataFrame:
    """Entries that never vary, such as loadings held at zero, are left out."""
    rows = {}
    for name, (draws, label) in groups.items():
        varying = np.flatnonzero(~(np.ptp(draws, axis=(0, 1)) <= 1e-13 * np.abs(draws[0, 0])))
        if len(varying):
            rhat, ess = rhat_and_ess(
                draws if len(varying) == draws.shape[2] else draws[..., varying]
            )
            worst_rhat, worst_ess = np.argmax(rhat), np.argmin(ess)
            at = label(varying[worst_rhat]), label(varying[worst_ess])
            rows[name] = (rhat[worst_rhat], at[0], ess[worst_ess], at[1], len(varying))
    if groups and not rows:
        rows["all"] = (np.nan, "", np.nan, "", 0)
    columns = ["max_rhat", "max_rhat_at", "min_ess", "min_ess_at", "checked"]
    return pd.DataFrame(list(rows.values()), index=list(rows), columns=columns)


def mixing_findings(table: pd.DataFrame, divergences: int | None, run: Lengths) -> list[Finding]:
    if table[["max_rhat", "min_ess"]].isna().any(axis=None):
        advice = _draw_more(run, _DRAWS_IF_UNKNOWN / run.chains)
        text = f"There are too few draws to compute R-hat and ESS. {advice}"
        return [failure("too_few_draws", "sampling", text)]
    found, advice = [], _mixing_advice(table["max_rhat"].max(), table["min_ess"].min(), run)
    worst = table.loc[table["max_rhat"].idxmax()]
    if worst["max_rhat"] >= MOST_RHAT:
        found.append(
            failure(
                "high_rhat",
                "sampling",
                f"The chains disagree: R-hat is {worst['max_rhat']:.3f} for "
                f"{worst['max_rhat_at']}, and should be below {MOST_RHAT}. {advice}",
                [worst["max_rhat_at"]],
            )
        )
    worst = table.loc[table["min_ess"].idxmin()]
    if worst["min_ess"] <= LEAST_ESS:
        found.append(
            failure(
                "low_ess",
                "sampling",
                f"Poor mixing or too few draws: bulk ESS is {worst['min_ess']:.0f} for "
                f"{worst['min_ess_at']}, and should be above {LEAST_ESS}. {advice}",
                [worst["min_ess_at"]],
            )
        )
    if divergences:
        found.append(
            failure(
                "divergences",
                "sampling",
                f"The chains had {counted(divergences, 'divergence')}, so they may have missed "
                "part of the posterior. Fit again with target_accept=0.99, not with more draws.",
            )
        )
    if divergences is None:
        text = "Divergences are unchecked: the draws came without a record of them."
        found.append(note("divergences_unchecked", "sampling", text))
    if run.chains == 1:
        found.append(
            note(
                "one_chain", "sampling", "One chain cannot reveal a second mode; use num_chains=4."
            )
        )
    return found


def spacing_to_pass(diagnosis: Diagnosis) -> int:
    """How many times as long a run should be. It is 1 unless its length alone is at fault."""
    failed = {x.code for x in diagnosis.findings if (x.area, x.severity) == ("sampling", "failure")}
    if not (failed and failed <= {"high_rhat", "low_ess"} and diagnosis.identified):
        return 1
    return int(np.ceil(_growth(diagnosis.max_rhat, diagnosis.min_ess)))


def _mixing_advice(rhat: float, ess: float, run: Lengths) -> str:
    # A short run may not yet have moved between modes that a long one would.
    is_stuck = rhat > _DIFFERENT_MODES_RHAT and run.draws >= _DRAWS_TO_TELL_MODES
    if is_stuck or (run.has_rivals and rhat > _NO_OVERLAP_RHAT):
        return (
            "The chains seem to be in different modes, which more draws will not mend. Try a "
            "smaller model, or see lt.select."
        )
    return _draw_more(run, run.draws * max(2.0, _MARGIN * _growth(rhat, ess)))


def _growth(rhat: float, ess: float) -> float:
    """ESS grows in proportion to a run's length, and R-hat - 1 falls at least as fast."""
    return max(_AIMED_ESS / ess, (min(rhat, _DIFFERENT_MODES_RHAT) - 1) / (_AIMED_RHAT - 1))


def _draw_more(run: Lengths, total: float) -> str:
    """`total` draws in each chain would be enough. Those to add are rounded up to two digits."""
    step = 10 ** max(0, int(np.log10(more := max(total - run.draws, run.draws))) - 1)
    more = step * int(np.ceil(more / step))
    if not run.can_extend:
        return f"Draw more, with num_samples={run.draws + more}."
    return f"Draw more, with post.extend({more}) or a new fit with num_samples={run.draws + more}."


def variational_findings(settled: bool) -> list[Finding]:
    approximate = (
        "SVI is an approximation that R-hat and ESS cannot check; confirm it with fit_mcmc."
    )
    moving = (
        "SVI did not converge: its guide was still moving at the last step. Raise max_steps or "
        "batch_size, or change learning_rate."
    )
    found = [note("approximate_posterior", "sampling", approximate)]
    return found if settled else [*found, failure("not_converged", "sampling", moving)]
