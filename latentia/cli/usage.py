"""Which options go together."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from latentia.cli.wording import FLAGS

# The options that each method takes, under the names that its Python function gives them.
METHOD_OPTIONS = {
    "ml": ("max_iter",),
    "wls": ("max_iter",),
    "mcmc": ("sampler", "num_chains", "num_samples", "num_warmup", "thin", "target_accept"),
    "svi": ("num_samples", "batch_size", "learning_rate", "max_steps"),
    "projection": (),
    "spectral": ("n_neighbors", "gamma"),
}
NEED_ROWS = ("batch_size", "group", "robust", "sampling_weights", "cluster", "bootstrap")
SERIES_OPTIONS = ("lags", "noise_lags", "volatility")
_OF_ERRORS = ("robust", "sampling_weights", "cluster", "bootstrap")


class UsageError(ValueError):
    """The command is wrong as typed, whatever the file holds."""


def given(args: Namespace, *names: str) -> dict[str, Any]:
    """Those of these options that the user gave."""
    values = {name: getattr(args, name, None) for name in names}
    return {name: x for name, x in values.items() if x is not None and x is not False}


def refuse_what_does_not_apply(args: Namespace) -> None:
    def refuse(names: Sequence[str], reason: str) -> None:
        for name in given(args, *names):
            raise UsageError(f"{FLAGS.get(name, '--' + name.replace('_', '-'))} {reason}.")

    names: Sequence[str]
    for method, names in METHOD_OPTIONS.items() if args.method else ():
        foreign = [name for name in names if name not in METHOD_OPTIONS[args.method]]
        refuse(foreign, f"is for --method {method}, not {args.method}")
    is_series = bool(given(args, *SERIES_OPTIONS))
    if is_series:
        names = ("model", "ppca", "predictors", "ordinal", "weights", "n_obs", "stream")
        refuse((*names, *NEED_ROWS), "does not apply to a time series")
        if args.score_method in ("regression", "bartlett"):
            refuse(("score_method",), "of a time series is smoothed or filtered")
        if args.sampler == "gibbs":
            refuse(("sampler",), "of a time series is auto, hmc or nuts")
    else:
        refuse(("forecast", "date_format"), "applies only to a time series, with --lags")
        if getattr(args, "score_method", None) in ("smoothed", "filtered"):
            refuse(("score_method",), f"{args.score_method} is for a time series, with --lags")
    if args.model:
        reason = "does not apply with --model, which sets the factors and their columns"
        refuse(("n_factors", "rotation", "ppca", "columns", "target"), reason)
        refuse(("predictors",), "does not apply with --model. State their effects there, by ~")
    else:
        refuse(
            ("group", "equal", "free", "scale_by", "orthogonal", "growth", "bootstrap"),
            "applies only with --model",
        )
        if not given(args, "predictors"):
            refuse(("predictions",), "applies only with --model or --predictors")
    if getattr(args, "growth", False):
        refuse(("scale",), "removes the means that --growth is a model of")
    if args.command == "invariance":
        refuse(("scores",), "does not apply to invariance, which fits several models")
    elif not getattr(args, "equal", None):
        refuse(("free",), "lists exceptions to --equal, which is not given")
    elif not args.group:
        refuse(("equal",), "applies only with --group")
    if args.method not in (None, "ml"):
        refuse(_OF_ERRORS, f"is for --method ml, not {args.method}")
    if args.ordinal is not None:
        names = ("ppca", "scale", "n_obs", "growth", *_OF_ERRORS)
        refuse(names, "does not go with --ordinal")
        if args.method not in (None, "wls"):
            refuse(("stream",), "with --ordinal is for --method wls")
    elif args.method == "wls":
        raise UsageError("--method wls is for ordinal items. Add --ordinal.")
    if args.weights:
        refuse(("sampling_weights",), "are a survey's, and --weights are counts. Give only one")
    if args.command == "factor" and (args.target or args.rotation == "target"):
        if not args.target or args.rotation not in (None, "target"):
            raise UsageError("--rotation target and --target FILE go together.")
        if args.n_factors is not None and not isinstance(args.n_factors, int):
            raise UsageError("--target sets the number of factors, so it is not chosen.")
        refuse(("goal",), "does not apply with --target, which sets the number of factors")
    if args.command == "reliability" and args.scales:
        names = ("columns", "reverse", "weights", "n_obs", "stream")
        refuse(names, "does not apply with --scales, which names the items and scores each row")
    elif args.command == "reliability":
        refuse(("limits", "min_answered", "scores"), "applies only with --scales")
    if args.n_obs:
        names = ("scores", "predictions", "stream", "weights", *NEED_ROWS)
        refuse(names, "needs rows, and with --n-obs the file is a matrix")
        if getattr(args, "tails", None) == "student":
            refuse(("tails",), "student needs rows, and with --n-obs the file is a matrix")
        refuse(("levels",), "is for answers in rows, and with --n-obs the file is a matrix")
    else:
        refuse(("diagonal",), "applies only to a matrix, with --n-obs")
    if not args.scores:
        refuse(("score_method",), "applies only with --scores")
    if not given(args, "scores", "predictions", "save", "report"):
        refuse(("overwrite",), "applies only with --scores, --save, --report or --predictions")
    if given(args, "unknown_count"):
        refuse(("goal",), "does not apply with --unknown-count, which chooses no one count")
        if args.method != "mcmc" or args.covariance == "auto":
            raise UsageError("--unknown-count needs --method mcmc and one shape as --covariance.")
        if not isinstance(args.n_clusters, range):
            raise UsageError("--unknown-count needs a range as --clusters, such as 1:10.")
    if args.command == "cluster":
        if args.method != "ml":
            refuse(("stream",), f"does not apply to --method {args.method}, which needs all rows")
        if args.method in ("projection", "spectral"):
            refuse(("weights", "covariance", "tails"), f"does not apply to --method {args.method}")
        if (args.covariance == "factor") == (args.cluster_factors is None):
            raise UsageError("--covariance factor and --factors N go together.")
        if args.method == "spectral":
            refuse(("shared",), "does not apply to --method spectral")
        if args.method == "spectral" and not isinstance(args.n_clusters, int):
            raise UsageError("--method spectral needs a number as --clusters.")
    count = getattr(args, "n_factors", getattr(args, "n_clusters", 0))
    if not (args.model or args.target or isinstance(count, int)):
        names = ("max_iter", *_OF_ERRORS)
        refuse(names, "does not apply while the count is being chosen; give a number")
    elif getattr(args, "covariance", None) != "auto" and all(
        isinstance(x, int) for x in given(args, *SERIES_OPTIONS).values()
    ):
        refuse(("goal",), "applies only while the count is being chosen, as by auto")
    if getattr(args, "goal", None) == "prediction" and (args.stream or args.n_obs):
        raise UsageError(
            "--goal prediction needs all rows in memory, and so not --stream or --n-obs."
        )
    if getattr(args, "goal", None) == "evidence" and args.stream:
        raise UsageError("--goal evidence needs all rows in memory, and so not --stream.")
    if args.stream:
        refuse(NEED_ROWS, "needs all rows in memory, and so not --stream")
    if args.command == "kernel-pca":
        refuse(("stream",), "does not apply to kernel PCA, which needs all rows in memory")
        if args.kernel == "precomputed":
            refuse(("scale",), "does not apply to a precomputed kernel")
