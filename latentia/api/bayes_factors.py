"""Models set side by side by their evidence, under their priors and under narrower and wider."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from scipy.special import softmax

from latentia.checks.findings import Finding, note, warning
from latentia.errors import DataError, FitError, listing, warn
from latentia.models.factor.priors import FactorPriors
from latentia.results.evidence import Evidence, require_found, require_mixed
from latentia.results.extensible import evidence_by_scale
from latentia.results.posterior import Posterior
from latentia.runtime import counted_off

Name = TypeVar("Name", bound=Hashable)

_RESCALED = {"halved": 0.5, "doubled": 2.0}
_TOO_CLOSE = 2.0  # errors of the difference


class Weighed(NamedTuple):
    """One model."""

    evidence: Evidence
    rescaled: dict[str, Evidence]  # NaN where it could not be found
    fit_warnings: list[str]

    @classmethod
    def of(cls, posterior: Posterior, seed: int) -> "Weighed":
        own, *others = evidence_by_scale(posterior, (1.0, *_RESCALED.values()), seed)
        return cls(require_found(own), dict(zip(_RESCALED, others)), posterior.warnings)

    @property
    def doubts(self) -> list[Finding]:
        """Of the evidences alone."""
        said = [found for found in self.evidence.findings if found.severity != "note"]
        codes = {found.code for found in said}
        for how, rescaled in self.rescaled.items():
            new = (x for x in rescaled.findings if x.severity != "note" and x.code not in codes)
            said += [replace(x, text=f"With the priors' scales {how}: {x.text}") for x in new]
        return said


def compare_by_evidence(fits: Mapping[Name, Any], seed: int) -> pd.DataFrame:
    """As `compare` returns it, for fits to the same data."""
    for name, fit in fits.items():
        if not isinstance(fit, Posterior):
            raise ValueError(
                f"by='evidence' takes posteriors, and {listing([name])} is none. Pass what "
                "fit_mcmc returns."
            )
    models = {}
    try:
        for name in fits:
            require_mixed(fits[name].diagnose())
        for name in counted_off(fits, "Comparing"):
            models[name] = Weighed.of(fits[name], seed)
    except (ValueError, FitError) as error:
        raise type(error)(f"{listing([name])}: {error}") from None
    table, findings = ranked(models)
    for found in findings:
        warn(found.text)
    table.insert(0, "rank", np.arange(len(table)))
    table.attrs["criterion"] = "evidence"
    return table


def priors_to_count_factors() -> tuple[FactorPriors, Finding]:
    """The pooled prior shrinks a surplus factor away, which then costs no evidence at all."""
    from numpyro.distributions import Normal

    text = (
        "The evidence is under Normal(0, 1) priors on the standardised loadings, since a fit's "
        "default prior charges almost nothing for a surplus factor. priors= sets others, and "
        "priors=lt.FactorPriors() gives that default."
    )
    return FactorPriors(loadings=Normal(0.0, 1.0)), note("counting_priors", "fit", text)


def weighed_count(posterior: Posterior, seed: int) -> Weighed:
    """For `select`, which goes on without a count that has no evidence, and says so."""
    try:
        return Weighed.of(posterior, seed)
    except FitError as error:
        raise DataError(str(error)) from None


def ranked(models: Mapping[Name, Weighed]) -> tuple[pd.DataFrame, list[Finding]]:
    """Best first, with the models equally probable beforehand; and what casts doubt on that."""
    names = sorted(models, key=lambda name: -models[name].evidence.log_evidence)
    own = [models[name].evidence for name in names]
    logs = np.array([found.log_evidence for found in own])
    columns = {"log_evidence": logs, "error": [found.error for found in own]}
    columns |= {"log_bayes_factor": logs - logs[0], "probability": softmax(logs)}
    notes, findings = {name: list(models[name].fit_warnings) for name in names}, []
    for name in names:
        for doubt in models[name].doubts:
            notes[name].append(doubt.text)
            text = f"{listing([name])}: {doubt.text}"
            findings.append(warning(doubt.code, doubt.area, text, [name]))
    for (better, first), (worse, second) in pairwise(zip(names, own)):
        gap, error = first.log_evidence - second.log_evidence, np.hypot(first.error, second.error)
        if gap <= _TOO_CLOSE * error:
            text = (
                f"{listing([better])} and {listing([worse])} are too close to call: their log "
                f"evidences differ by {gap:.2f}, with a Monte Carlo error of {error:.2g}."
            )
            notes[worse].append(text)
            if first is own[0]:
                findings.append(warning("too_close_to_call", "fit", text, (better, worse)))
    for how in _RESCALED:
        logs = np.array([models[name].rescaled[how].log_evidence for name in names])
        columns |= {f"log_bayes_factor_{how}": logs - logs[0], f"probability_{how}": softmax(logs)}
        best, errors = np.argmax(logs), [models[name].rescaled[how].error for name in names]
        if logs[best] - logs[0] > _TOO_CLOSE * np.hypot(errors[0], errors[best]):
            text = (
                f"The priors decide: with their scales {how}, {listing([names[best]])} has the "
                f"highest evidence, and not {listing([names[0]])}."
            )
            notes[names[best]].append(text)
            findings.append(warning("prior_decides", "fit", text, (names[0], names[best])))
    columns["warning"] = [" ".join(notes[name]) for name in names]
    return pd.DataFrame(columns, pd.Index(names, tupleize_cols=False)), findings
