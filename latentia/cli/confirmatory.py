"""A confirmatory model from the command line. Its text goes to the library as it was typed."""

import os
from argparse import Namespace
from pathlib import Path
from typing import Any

from latentia.cli.inputs import Input
from latentia.cli.usage import UsageError, given
from latentia.data.columns import Columns
from latentia.models.factor.specification import (
    checked_statements,
    columns_in,
    factors_in,
    predictors_in,
    require_columns,
)


def read_model(args: Namespace) -> tuple[dict[str, Any], Input]:
    """The arguments of `FactorAnalysis`, and its columns. `--model` has texts, or files' names."""
    try:
        syntax = "\n".join(map(_text, args.model))
        statements = checked_statements(syntax)
    except ValueError as error:
        raise UsageError(str(error)) from None
    factors, predictors = factors_in(statements), predictors_in(statements)
    if args.scores and not factors:
        raise UsageError("--scores needs a factor, and the model has none. Use --predictions.")
    has_outcome = any(found.op == "~" and found.lhs not in factors for found in statements)
    if given(args, "predictions") and not (predictors or has_outcome):
        raise UsageError("--predictions needs a model with an outcome or a predictor, by ~.")
    modelled = [name for name in columns_in(statements) if name not in predictors]
    data = Input(args, modelled, args.scale, predictors)
    # The library checks an indicator, such as site[north], against the labels of its column.
    indicators = [name for name in predictors if name.partition("[")[0] in data.all_columns]
    require_columns(statements, Columns.as_found([*dict.fromkeys(data.all_columns + indicators)]))
    options = given(args, "tails", "scale_by", "equal", "free", "orthogonal", "growth")
    model = {"syntax": syntax, **options}
    return model | ({"group": data.group} if data.group else {}), data


def _text(spec: str) -> str:
    if os.path.isfile(spec):
        return Path(spec).read_text("utf-8-sig")
    if "~" not in spec and "=" not in spec:
        raise ValueError(f"--model {spec!r} is neither a model nor a file.")
    return spec
