"""From the fields that a file of format 1 holds to today's. Names have no leading underscore."""

import re

from latentia.checks.findings import Area, Finding, Severity
from latentia.models.factor.exploratory import Exploratory
from latentia.models.factor.isotropic import Isotropic
from latentia.models.factor.pattern import Pattern
from latentia.results.storage import Fields

# Objects that are now fields of their owner.
DISSOLVED = ("diagnosis",)

# Format 1 kept only sentences. Each is known by how it starts.
_SENTENCES: dict[Area, dict[str, str]] = {
    "sampling": {
        "too_few_draws": "There are too few draws",
        "high_rhat": "The chains disagree",
        "low_ess": "Poor mixing",
        "divergences": "NUTS had",
        "one_chain": "One chain cannot",
        "partly_monitored": "R-hat and ESS cover",
        "approximate_posterior": "SVI is an approximation",
        "fewer_draws": r"Only \S+ draws a chain",
        "rotation_not_converged": r"The \w+ rotation did not converge",
        "not_converged": r"(SVI|EM|k-means|The (fit|eigensolver|\w+ solver)) did not converge",
        "approximate_kernel": r"The kernel of \S+ rows is too large",
        "lost_digits": r"The variance of PC|The kernel \(.*\) is so nearly constant",
    },
    "identification": {
        "unidentified": r"(?s).* Here the prior decides what the data cannot\.$",
        "unsupported_factors": "The data support only",
        "heywood": "The uniqueness of column|The noise variance of column",
        "collinear_factors": "Factors .* are all but perfectly",
        "singular_information": "These data do not identify",
        "empty_cluster": "Cluster .* is empty",
        "collapsed_cluster": r"Cluster \d+ has collapsed",
        "unobserved_mean": "No row of cluster",
        "tight_cluster": "The rows of cluster",
        "empty_components": "There is no variance in|The centred kernel has rank",
        "disconnected_graph": "The graph is disconnected",
        "tied_eigenvalues": r"Eigenvalues \d+ and",
    },
    "fit": {
        "poor_fit": "The model fits poorly",
        "large_residual": "Some misfit",
        "not_spherical": "The clusters are not spheres",
        "heavy_tails": "The clusters have heavy tails",
        "priors_unused": "fit_ml uses no priors",
        "bandwidth": r"gamma=\S+ is too large",
    },
    "data": {
        "mixed_units": "PPCA depends on|Spherical clusters depend on|The components are dominated",
        "dependent_columns": "Columns .* are linearly dependent",
        "few_rows": r"There are \S+ columns and only",
        "indefinite_kernel": "The kernel is indefinite",
        "isolated_rows": "Row .* has no affinity",
        "scaled": "The columns were scaled",
    },
}
_FAILURES = ("not_converged", "collapsed_cluster")


def upgraded(tag: str, old: Fields) -> Fields:
    fields = dict(old)
    if "shared_noise" in fields:
        names, pattern = tuple(fields.pop("factors")), fields.pop("pattern")
        family = Isotropic if fields.pop("shared_noise") else Exploratory
        p = len(fields["columns"])
        fields["structure"] = (
            family(p, len(names)) if pattern is None else Pattern.of(pattern, names)
        )
    if "warnings" in fields:
        fields.pop("faults", None)  # they are among the reasons
        warnings, reasons, notes = fields.pop("warnings"), [], fields.pop("notes", [])
        if (diagnosis := fields.pop("diagnosis", None)) is not None:
            reasons, notes = diagnosis["reasons"], diagnosis["notes"]
            fields["convergence"] = diagnosis["table"]
        severities: dict[str, Severity] = dict.fromkeys(warnings, "warning")
        severities |= dict.fromkeys(reasons, "failure")
        severities |= dict.fromkeys(notes, "note")
        fields["findings"] = [_finding(*item) for item in severities.items()]
    return fields


def _finding(text: str, severity: Severity) -> Finding:
    for area, starts in _SENTENCES.items():
        for code, start in starts.items():
            if re.match(start, text):
                return Finding(code, area, "failure" if code in _FAILURES else severity, (), text)
    # What the command line said of its input.
    return Finding("remark", "data", severity, (), text)
