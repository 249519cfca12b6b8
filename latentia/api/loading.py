"""Open a saved result of any kind, and give it back what no file holds: its rows, and code."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from types import ModuleType
from typing import Any

from latentia.data.keep_codes import keeping_codes
from latentia.data.table import Data
from latentia.data.weights import Weights
from latentia.results import loading, storage
from latentia.results.continuation import Continuation, Earlier
from latentia.results.evidence import Evidence, EvidenceRequest
from latentia.results.result import Result, with_its_rows
from latentia.runtime import shows_progress


@shows_progress("Loading")
def load(path: str | PathLike[str], *, rows: Data = None, weights: Weights | None = None) -> Any:
    """The result that `save` wrote to `path`. A damaged or newer file raises `DataError`.

    `rows` (n, p) gives back the table that was fitted, with any unused columns; any other table
    raises `DataError`. `weights` (n,) are those of the fit, if they were no column of that table.
    """
    if isinstance(rows, bool):
        raise ValueError(f"rows takes the table that was fitted, not {rows}. Or leave it out.")
    if rows is None and weights is not None:
        raise ValueError("weights go with the rows that they weigh. Pass rows= too.")
    result = storage.read(path, _build)
    assert isinstance(result, Result)
    if rows is None:
        return result
    with keeping_codes():  # only the fitted values pass, and the fit has judged those
        return with_its_rows(result, rows, weights)


def _build(version: int, tag: str, fields: storage.Fields) -> object:
    built = loading.build(version, tag, fields)
    if not isinstance(built, Continuation):
        return built
    return replace(built, run_on=_run_on, evidence_of=_evidence_of)


def _run_on(earlier: Earlier) -> object:
    return _family(earlier.model).run_on(earlier)


def _evidence_of(request: EvidenceRequest) -> Sequence[Evidence]:
    if not hasattr(family := _family(request.model), "evidence_of"):
        raise ValueError("This kind of model has no evidence(). Use lt.compare's default.")
    return family.evidence_of(request)


def _family(model: dict[str, Any]) -> ModuleType:
    """The samplers are imported only once they are wanted."""
    from latentia.api import factor_posteriors, gaussian, mixture_posteriors, series_fits

    families = {
        "factor": factor_posteriors,
        "gaussian": gaussian,
        "mixture": mixture_posteriors,
        "series": series_fits,
    }
    return families[model["family"]]
