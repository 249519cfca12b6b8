"""Whether to believe a result: the verdict that opens a page, and the evidence behind it."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from latentia.checks.diagnosis import LEAST_ESS, MOST_RHAT
from latentia.checks.predictive import CHECKED_ROWS
from latentia.errors import counted
from latentia.report.blocks import Block, Paragraph, grid
from latentia.results.model_fit import ModelFit
from latentia.results.posterior import Posterior
from latentia.results.result import Result

_UNUSUAL_TAIL = 0.025
# Replicated tables get fewer as they get larger, and past a size are left to the user.
_MOST_REPLICATES, _FEWEST_REPLICATES, _REPLICATED_CELLS = 200, 50, 10**7
_MOST_CHECKED_CELLS = 10**6


class Verdict(NamedTuple):
    level: str  # "good", "caution", "bad" or "plain"
    headline: str
    warnings: list[str]
    facts: list[str]


def judge(result: Result) -> tuple[Verdict, list[Block]]:
    level, headline = _headline(result)
    facts = [fact.removeprefix("Converged. ") for fact in result._lines() if fact != headline]
    warnings = result.warnings
    blocks: list[Block] = []
    if isinstance(result, Posterior):
        warnings = list(dict.fromkeys([*result.diagnose().reasons, *warnings]))
        checks, unusual = _predictive_checks(result)
        blocks = [*_convergence(result), checks]
        if unusual:
            count = counted(len(unusual), "predictive check")
            facts.append(f"The data stand out in {count} ({'; '.join(unusual)}). See Diagnostics.")
    if warnings and level != "bad":
        level, headline = "caution", f"{headline} Read the {counted(len(warnings), 'warning')}."
    return Verdict(level, headline.strip(), warnings, facts), blocks


def _headline(result: Result) -> tuple[str, str]:
    if isinstance(result, Posterior):
        return "good" if result.diagnose().ok else "bad", result.diagnose()._verdict()
    if getattr(result, "degenerate", False):
        return "bad", "The fit is DEGENERATE."
    if hasattr(result, "converged"):
        good = "good", "The fit converged."
        return good if result.converged else ("bad", "The fit did NOT converge.")
    if isinstance(result, ModelFit) and not result.n_obs:
        return "plain", "The parameters were given, not estimated."
    return "plain", "This result has no convergence to check."


def _convergence(fit: Posterior) -> list[Block]:
    found = fit.diagnose().table
    if found.empty:
        return []
    table = pd.DataFrame(
        {
            "largest R-hat": found["max_rhat"],
            "at": found["max_rhat_at"],
            "smallest bulk ESS": found["min_ess"].map("{:,.0f}".format),
            "at ": found["min_ess_at"],
            "entries checked": found["checked"],
        }
    )
    failed = np.zeros(table.shape, bool)
    failed[:, 0], failed[:, 2] = ~(found["max_rhat"] < MOST_RHAT), ~(found["min_ess"] > LEAST_ESS)
    note = f"R-hat should be below {MOST_RHAT}, and the effective sample size above {LEAST_ESS}."
    return [grid("Convergence of the chains", table, note, strong=failed)]


def _predictive_checks(fit: Posterior) -> tuple[Block, list[str]]:
    """The table, or why there is none; and the statistics in which the data are unusual."""
    if fit._data is None:
        return Paragraph("Predictive checks need the rows, and this fit holds none."), []
    cells = min(len(fit._data), CHECKED_ROWS) * len(fit._columns)
    if cells > _MOST_CHECKED_CELLS:
        return Paragraph(
            "Predictive checks of so wide a table are slow; run predictive_check()."
        ), []
    count = int(np.clip(_REPLICATED_CELLS // cells, _FEWEST_REPLICATES, _MOST_REPLICATES))
    table = fit.predictive_check(count)
    # A statistic that cannot vary, such as the correlations of one column, is not unusual.
    unusual = (np.abs(table["p_value"] - 0.5) > 0.5 - _UNUSUAL_TAIL) & (
        table["upper"] > table["lower"]
    )
    note = (
        f"Each statistic of the data is set beside its median and 90% range in {count} tables "
        "simulated from the fit. p is the share of those that reach the data's value; near 0 or 1 "
        "(bold), the model misses that feature."
    )
    names = {"observed": "data", "lower": "5%", "upper": "95%", "p_value": "p"}
    strong = np.outer(unusual, np.ones(table.shape[1], bool))
    block = grid("Posterior predictive checks", table.rename(columns=names), note, strong=strong)
    return block, list(table.index[unusual])
