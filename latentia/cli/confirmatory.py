"""A confirmatory model as typed: the measurement lines of lavaan's syntax."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from latentia.cli.arguments import UsageError

_FORM = "Write each factor as 'name =~ column + column', with ; or a new line between factors"


def read_model(specs: Sequence[str]) -> dict[str, list[str]]:
    """Each factor's columns, from texts or from the files that they name."""
    factors: dict[str, list[str]] = {}
    for spec in specs:
        text = Path(spec).read_text("utf-8-sig") if os.path.isfile(spec) else spec
        text = re.sub(r"(?m)(^|\s)#.*", "", text)
        # A line that ends or starts with a plus is continued.
        for line in filter(
            None, map(str.strip, re.split(r"[;\n]", re.sub(r"\s*\+\s*", "+", text)))
        ):
            name, operator, terms = (part.strip() for part in line.partition("=~"))
            columns = terms.split("+")
            if any(mark in line.replace("=~", "", 1) for mark in ("~", "*", ":=", "==")):
                raise UsageError(
                    f"--model takes loadings only, with no fixed values, covariances or "
                    f"regressions, and so not {line!r}. {_FORM}."
                )
            if not (name and operator and all(columns)):
                raise UsageError(f"--model {line!r} is neither a model nor a file. {_FORM}.")
            factors.setdefault(name, []).extend(columns)
    if not factors:
        raise UsageError(f"--model names no factor. {_FORM}.")
    return factors
