"""The commands and their options."""

import argparse
import csv
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from typing import NoReturn, cast

from latentia.cli.usage import (
    UsageError,
    given,
    refuse_what_does_not_apply,
)
from latentia.cli.wording import FLAGS
from latentia.version import __version__

_EXAMPLES = """examples:
  latentia factor scores.csv --factors 3 --method mcmc --report scores.html
  latentia factor scores.csv --model "visual =~ x1 + x2 + x3; verbal =~ x4 + x5 + x6"
  latentia factor trial.csv --model "m ~ a*arm; y ~ b*m + arm; indirect := a*b" --bootstrap 1000
  latentia factor economy.csv --factors 2 --lags 1 --noise-lags 1 --forecast 4
  latentia invariance scores.csv --model model.txt --group school
  latentia cluster wine.xlsx --scores clusters.csv
  latentia pca returns.parquet --components 5 --json

`latentia COMMAND --help` lists a command's options."""


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See {self.prog} --help.")


def parse(argv: Sequence[str]) -> Namespace:
    """Options that were not given are None, so that the library's defaults stand."""
    parser = _Parser(
        prog="latentia",
        description="Factor analysis, clustering and principal components of a table in a file.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"latentia {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary, add_options in [
        ("factor", "factor analysis, exploratory or confirmatory, and PPCA", _factor_options),
        ("invariance", "whether a model measures alike in several groups", _invariance_options),
        ("cluster", "a Gaussian mixture, or spectral clustering", _cluster_options),
        ("pca", "principal component analysis", _pca_options),
        ("kernel-pca", "principal components in a kernel's feature space", _kernel_options),
        ("reliability", "alpha and omega of a sum of items, and scale scores", _scale_options),
    ]:
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.usage = "%(prog)s FILE [options]"
        command.add_argument("file", metavar="FILE", help="CSV, TSV, Excel, Parquet, SPSS or Stata")
        model = command.add_argument_group("model")
        add_options(command, model.add_argument)
        if name != "reliability":
            model.add_argument(
                "--scale", action="store_true", help="give each column unit variance"
            )
            model.add_argument("--seed", type=_whole(0), default=0, metavar="N", help="default: 0")
        _output_options(command.add_argument_group("output").add_argument)
        _file_options(command.add_argument_group("reading the file").add_argument)

    args, extra = parser.parse_known_args(argv)
    if extra:
        word = extra[0].partition("=")[0]
        what = f"{word} is not an option" if word.startswith("-") else f"{word} is a second FILE"
        commands.choices[args.command].error(f"{what} of latentia {args.command}")
    for name in ("method", "model", "n_obs", "weights", "target", "group", "free", "ordinal"):
        vars(args).setdefault(name, None)
    if given(args, "unknown_count"):
        args.method, args.covariance = args.method or "mcmc", args.covariance or "full"
        args.n_clusters = range(1, 11) if args.n_clusters is None else args.n_clusters
    if args.command in ("factor", "cluster") and args.method is None:
        args.method = "ml" if args.ordinal is None else "mcmc"
    if args.command == "cluster" and args.method in ("ml", "mcmc", "svi"):
        args.covariance = args.covariance or "auto"
    refuse_what_does_not_apply(args)
    return args


Add = Callable[..., argparse.Action]


def _factor_options(command: ArgumentParser, add: Add) -> None:
    _count_option(add, "n_factors", least=0)
    add(
        "--rotation",
        type=str.lower,
        metavar="NAME",
        help="varimax (default), quartimax, promax, oblimin, geomin, bifactor, target or none "
        "(default for PPCA)",
    )
    add(
        "--target",
        metavar="FILE",
        help="a CSV of loadings to rotate towards: names first, blank where any value will do",
    )
    add("--ppca", action="store_true", help="probabilistic PCA: one noise variance for all columns")
    text = "columns to regress the others on; the factors are of what they leave"
    add("--predictors", nargs="+", action=_Items, metavar="NAMES", help=text)
    _tails_option(add)
    _ordinal_option(add)
    _model_options(add, required=False)
    text = "errors and percentile intervals from N resamples, with --model"
    add("--bootstrap", type=_whole(2), metavar="N", help=text)
    text = "what the groups share, such as loadings,intercepts or thresholds,loadings"
    add("--equal", nargs="+", action=_Items, type=str.lower, metavar="KINDS", help=text)
    add(
        "--score-method",
        type=str.lower,
        choices=["regression", "bartlett", "smoothed", "filtered"],
        help="for --scores; default: regression, or smoothed for a time series",
    )
    text = "write each row's expected outcomes, given its other columns"
    add("--predictions", metavar="OUT.csv", help=text)
    _matrix_option(add)
    _method_options(command, add, ["ml", "mcmc", "svi", "wls"], "ml, or mcmc with --ordinal")
    add = command.add_argument_group("a time series, in order of its dates").add_argument
    text = "the order of the factors' autoregression; auto or a range such as 0:4 chooses"
    add("--lags", type=_count_or_range(0), metavar="N|auto", help=text)
    text = "that of each column's noise; default: 0, or auto with --lags auto"
    add("--noise-lags", type=_count_or_range(0), metavar="N|auto", help=text)
    text = "one scale, which follows the recent rows, multiplies their scatter; it has no lags"
    add("--volatility", action="store_true", help=text)
    add("--forecast", type=_whole(1), metavar="N", help="also forecast the next N periods")
    text = "how the dates are written, such as %%d/%%m/%%Y, if that cannot be told"
    add("--date-format", metavar="PATTERN", help=text)


def _invariance_options(command: ArgumentParser, add: Add) -> None:
    _model_options(add, required=True)
    _ordinal_option(add)
    _weights_option(add)


def _ordinal_option(add: Add) -> None:
    text = "these columns, or all if none is named, hold ordered categories"
    add("--ordinal", nargs="*", action=_Items, metavar="NAMES", help=text)


def _model_options(add: Add, required: bool) -> None:
    text = 'lavaan\'s syntax, "f =~ a + b + c; g =~ d + e + f; a ~~ d", or a file that holds it'
    add("--model", action="append", required=required, metavar="SPEC", help=text)
    text = "what is 1: each factor's first loading, as in lavaan (default), or its variance"
    add("--scale-by", type=str.lower, choices=["variance", "marker"], help=text)
    add(
        "--orthogonal",
        action="store_true",
        help="factors are uncorrelated unless the model says so",
    )
    text = "a growth model: the columns' intercepts are 0, and the factors' means are free"
    add("--growth", action="store_true", help=text)
    add("--group", required=required, metavar="COLUMN", help="the column that holds the groups")
    text = 'a parameter that may differ between groups, such as "x3 ~ 1" or "x1 | t2"'
    add("--free", action="append", metavar="SPEC", help=text)
    add("--robust", action="store_true", help="sandwich errors and scaled statistics (MLR)")
    text = "a survey's weights, whose scale does not matter; they imply --robust"
    add("--sampling-weights", metavar="COLUMN", help=text)
    text = "rows that share this column's label may depend on each other; it implies --robust"
    add("--cluster", metavar="COLUMN", help=text)


def _cluster_options(command: ArgumentParser, add: Add) -> None:
    _count_option(add, "n_clusters", least=1)
    text = "one posterior over the range in --clusters (1:10), by mcmc; the shape's default is full"
    add("--unknown-count", action="store_true", help=text)
    shapes = ["spherical", "diagonal", "full", "factor", "auto"]
    text = "the clusters' shape; auto (default) chooses it, and whether it is shared"
    add("--covariance", type=str.lower, choices=shapes, help=text)
    add("--shared", action="store_true", help="one covariance for all clusters")
    add(
        "--factors", dest="cluster_factors", type=_whole(1), metavar="N", help="of the factor shape"
    )
    _tails_option(add)
    _method_options(command, add, ["ml", "mcmc", "svi", "projection", "spectral"], "ml")
    add = command.add_argument_group("with --method spectral").add_argument
    _renamed(add, "n_neighbors", _whole(1), "link each row to its N nearest")
    add("--gamma", type=float, metavar="X", help="link rows by exp(-X |x - y|^2) instead")


def _pca_options(command: ArgumentParser, add: Add) -> None:
    text = "how many (default: 2), a share of the variance such as 0.9, or all"
    _renamed(add, "n_components", _count_or_share, text)
    add("--whiten", action="store_true", help="give each score unit variance")
    add("--solver", type=str.lower, metavar="NAME", help="covariance, gram, svd or randomized")
    _weights_option(add)
    _matrix_option(add)


def _kernel_options(command: ArgumentParser, add: Add) -> None:
    _renamed(add, "n_components", _whole(1), "how many; default: 2")
    kernels = "rbf (default), laplacian, poly, linear, cosine or precomputed"
    add("--kernel", type=str.lower, metavar="NAME", help=kernels)
    add("--gamma", type=float, metavar="X", help="default: from the distances between rows")
    add("--degree", type=_whole(1), metavar="N", help="of the poly kernel; default: 3")
    add("--coef0", type=float, metavar="X", help="of the poly kernel; default: 1")
    add("--solver", type=str.lower, metavar="NAME", help="dense, iterative or cholesky")
    add("--rank", type=_whole(1), metavar="N", help="the most columns in the Cholesky factor")
    add("--tolerance", type=float, metavar="X", help="of the iterative solver")
    _renamed(add, "max_iter", _whole(1), "of the iterative solver")


def _scale_options(command: ArgumentParser, add: Add) -> None:
    add("--reverse", nargs="+", action=_Items, metavar="NAMES", help="items worded the other way")
    add(
        "--scales",
        action="append",
        metavar="SPEC",
        help='scales to score, "calm = -q1, q2, q3; warm = q4:q8"; a minus reverses an item',
    )
    text = "the ends of the answer scale, within which --scales reverses items"
    add("--limits", nargs=2, type=float, metavar=("LOW", "HIGH"), help=text)
    text = "the share of a scale's items that a row must answer; default: 0.5"
    add("--min-answered", type=float, metavar="X", help=text)
    text = "the items are ordered categories: give ordinal alpha and categorical omega"
    add("--ordinal", action="store_true", default=None, help=text)
    _weights_option(add)
    _matrix_option(add)


def _count_or_range(least: int) -> Callable[[str], int | range | str]:
    def count(text: str) -> int | range | str:
        if text.lower() == "auto":
            return "auto"
        ends = text.replace("-", ":").split(":")
        if len(ends) <= 2 and all(end.isdecimal() for end in ends):
            low, high = int(ends[0]), int(ends[-1])
            if least <= low <= high:
                return low if len(ends) == 1 else range(low, high + 1)
        raise ArgumentTypeError(
            f"expected a whole number of at least {least}, auto, or a range such as 1:6; "
            f"got {text!r}"
        )

    return count


def _count_option(add: Add, name: str, least: int) -> None:
    text = "how many; auto (default) or a range such as 1:6 chooses"
    _renamed(add, name, _count_or_range(least), text, "N|auto")
    add(
        "--goal",
        type=str.lower,
        choices=["structure", "prediction", "evidence"],
        help="what a chosen count is for; default: structure",
    )
    _weights_option(add)


def _tails_option(add: Add) -> None:
    text = "student makes far rows count for less; default: normal"
    add("--tails", type=str.lower, choices=["normal", "student"], help=text)


def _weights_option(add: Add) -> None:
    add("--weights", metavar="COLUMN", help="the column that says how many times each row counts")


def _matrix_option(add: Add) -> None:
    _renamed(add, "n_obs", _whole(2), "FILE is a covariance or correlation matrix, of N rows")
    add(
        "--diagonal",
        type=str.lower,
        choices=["variances", "reliabilities"],
        help="what the numbers on that matrix's diagonal are",
    )


def _method_options(command: ArgumentParser, add: Add, methods: list[str], default: str) -> None:
    add("--method", type=str.lower, choices=methods, help=f"default: {default}")
    _renamed(add, "max_iter", _whole(1), "the most iterations of a point estimate")
    add = command.add_argument_group("with --method mcmc").add_argument
    add("--sampler", type=str.lower, choices=["auto", "gibbs", "hmc", "nuts"], help="default: auto")
    _renamed(add, "num_chains", _whole(1), "default: 4")
    _renamed(add, "num_samples", _whole(1), "draws kept from each chain, or from SVI's guide")
    _renamed(add, "num_warmup", _whole(0), "steps discarded from the start of each chain")
    add("--thin", type=_whole(1), metavar="N", help="keep every Nth draw")
    _renamed(add, "target_accept", float, "of NUTS; raise it against divergences", "X")
    add = command.add_argument_group("with --method svi").add_argument
    _renamed(add, "batch_size", _whole(1), "rows in each step")
    _renamed(add, "learning_rate", float, "the size of each step", "X")
    _renamed(add, "max_steps", _whole(1), "give up after this many")


def _output_options(add: Add) -> None:
    add("--json", action="store_true", help="print one JSON object instead of tables")
    add("--scores", metavar="OUT.csv", help="write each row's scores or cluster")
    add("--save", metavar="OUT.nc", help="write the fit, for lt.load and ArviZ")
    add("--save-rows", action="store_true", help="keep the rows and their labels in that file")
    add("--report", metavar="OUT.html", help="write a page of estimates, diagnostics and plots")
    add("--report-row-labels", action="store_true", help="name rows on that page by their labels")
    text = "replace files that are not the command's own earlier outputs"
    add("--overwrite", action="store_true", help=text)


def _file_options(add: Add) -> None:
    for flag, metavar, text in [
        ("--columns", "NAMES", "fit only these: x1,x4 or the run x1:x9"),
        ("--row-labels", "NAMES", "the columns that name the rows and are not fitted"),
        ("--missing", "CODES", "more codes for missing: -999, or age=99 for one column"),
        ("--skip", "LINES", "leave out these lines, counted from 1"),
    ]:
        add(flag, nargs="+", action=_Items, metavar=metavar, help=text)
    add(
        "--levels",
        nargs="+",
        action=_Levels,
        metavar="WORDS",
        help="answers from lowest to highest: Never,Often; q1:q6=Never,Often for some columns; "
        "or each with its number: None=0",
    )
    add("--keep-codes", action="store_true", help="take numbers such as -99 as values, not gaps")
    add("--separator", type=_separator, metavar="C", help="a character, tab or space")
    add("--decimal", choices=[".", ","], metavar="C", help="the decimal mark: . or ,")
    add("--encoding", metavar="NAME", help="such as cp1251; UTF-8, UTF-16 and cp1252 are found")
    add(
        "--header",
        type=_header,
        default="auto",
        metavar="LINE|none",
        help="the line that holds the names, counted from 1; 1,2 if they take two",
    )
    add("--sheet", metavar="NAME", help="a workbook's sheet, by name or number")
    add(
        "--stream",
        action=argparse.BooleanOptionalAction,
        help="read a block at a time; default: if the file is large and the method allows",
    )


def _renamed(
    add: Add, name: str, kind: Callable[[str], object], text: str, metavar: str = "N"
) -> None:
    add(FLAGS[name], dest=name, type=kind, metavar=metavar, help=text)


class _Items(argparse.Action):
    """Items apart by commas or spaces, or in repeats of the option. Double quotes keep a comma."""

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, values: object, flag: str | None = None
    ) -> None:
        rows = (next(csv.reader([x], skipinitialspace=True), []) for x in cast(list[str], values))
        try:
            self.store(namespace, [item.strip() for row in rows for item in row if item.strip()])
        except ArgumentTypeError as error:
            raise argparse.ArgumentError(self, str(error)) from None

    def store(self, namespace: Namespace, items: list[str]) -> None:
        new = list(map(_whole(1), items)) if self.dest == "skip" else items
        setattr(namespace, self.dest, (getattr(namespace, self.dest) or []) + new)


class _Levels(_Items):
    """Gathers answers by column; the key None means every column."""

    def store(self, namespace: Namespace, items: list[str]) -> None:
        scales = namespace.levels = namespace.levels or {}
        pairs = [re.fullmatch(r"(.+)=([-+]?\d+(?:\.\d+)?)", item) for item in items]
        if all(pairs) and isinstance(scales.setdefault(None, {}), dict):
            scales[None] |= {pair[1]: float(pair[2]) for pair in pairs if pair}
            return
        lists: dict[str | None, list[str]] = {}
        column = None
        for item in items:
            if named := re.fullmatch(r"([^=]*[^=<> ])=(.+)", item):
                column, item = named.groups()
            lists.setdefault(column, []).append(item)
        # Run together, two scales would silently become one long one.
        if scales.keys() & lists.keys():
            raise ArgumentTypeError("name the columns of each further list, as in q1:q3=No,Yes")
        scales |= lists


def _whole(least: int) -> Callable[[str], int]:
    def whole(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise ArgumentTypeError(f"expected a whole number of at least {least}; got {text!r}")
        return int(text)

    return whole


def _count_or_share(text: str) -> int | float | str:
    if text.lower() == "all":
        return "all"
    if text.replace(".", "", 1).isdecimal() and 0 < float(text) < 1:
        return float(text)
    if text.isdecimal() and int(text):
        return int(text)
    raise ArgumentTypeError(
        f"expected a whole number, a share between 0 and 1, or all; got {text!r}"
    )


def _separator(text: str) -> str:
    names = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
    return names.get(text.lower(), text)


def _header(text: str) -> int | list[int] | str | None:
    words = {"auto": "auto", "none": None}
    if text.lower() in words:
        return words[text.lower()]
    lines = list(map(_whole(1), text.split(",")))
    return lines if len(lines) > 1 else lines[0]
