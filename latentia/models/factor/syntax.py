"""lavaan's model syntax, read into statements. It knows nothing of the data."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple, cast

from latentia.errors import listing

Operator = Literal["=~", "~", "~~", "~1"]

_OPERATOR = re.compile(r"=~|~\*~|<~|~~|~")
_UNBUILT = {
    ":=": "defined parameters",
    "==": "constraints; give equal parameters the same label",
    "~*~": "scaling factors",
    "<~": "formative factors",
    "<": "inequalities",
    ">": "inequalities",
    "|": "thresholds",
    "%": "group weights",
}
_UNBUILT_FORMS = {
    r"\bequal\s*\(\s*[\"']": ("equal()", "references to parameters; give them the same label"),
    r"\befa\s*\(.*\)\s*\*": ("efa()", "exploratory blocks; use n_factors and a rotation"),
    r"^(group|level|block|class)\s*:(?!=)[^~]*$": ("a block", "blocks; for groups, use c(...)"),
}
# The model as it stands in an R script: in quotes, and perhaps assigned to a name.
_R_STRING = re.compile(r"""(\s*(?:#[^\n]*\n\s*)*(?:[\w.]+\s*(?:<-|=)\s*)?)(['"])(.*)\2\s*""", re.S)
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_LABEL = r"(?!\d)[\w.]+"
_FORM = "Write a factor as 'name =~ column + column', with ; or a new line between statements"


class Modifiers(NamedTuple):
    """What stands before a `*`. Each has no entry, one for all groups, or one for each."""

    values: tuple[float | None, ...] = ()  # None is NA, which frees
    labels: tuple[str, ...] = ()
    starts: tuple[float | None, ...] = ()


class Statement(NamedTuple):
    lhs: str
    op: Operator
    rhs: str  # empty for an intercept
    modifiers: Modifiers = Modifiers()
    line: int = 0

    def __str__(self) -> str:
        return f"{self.lhs} {self.op} {self.rhs}".strip().replace("~1", "~ 1")

    def quoted(self) -> str:
        """As text that reads back the same, whatever the names hold."""
        words = [
            f"{name}({', '.join('NA' if x is None else repr(x) for x in part)})*"
            for name, part in zip(("c", "label", "start"), self.modifiers)
            if part
        ]
        op, rhs = ("~", "1") if self.op == "~1" else (self.op, f"`{self.rhs}`")
        return f"`{self.lhs}` {op} {''.join(words)}{rhs}"

    @property
    def key(self) -> tuple[str, ...]:
        """Equal for two ways to write one parameter."""
        if self.op == "~~":
            return ("~~", *sorted([self.lhs, self.rhs]))
        return ("~", self.rhs, self.lhs) if self.op == "=~" else (self.op, self.lhs, self.rhs)


def refusal(line: int, problem: str) -> ValueError:
    return ValueError(f"Line {line} of the model: {problem}")


def parse(text: str, *, marks_in_names: bool = False) -> list[Statement]:
    """One statement for each parameter. Backticks quote a name that holds an operator.

    With `marks_in_names`, # and ! start a comment only after a space.
    """
    if not isinstance(text, str):
        raise TypeError(f"syntax must be text, not {type(text).__name__}.")
    quoted: list[str] = []

    def hidden(match: re.Match[str]) -> str:
        quoted.append(match[1] or "")
        return f"\0{len(quoted) - 1}\0" if match[1] else ""

    def shown(word: str) -> str:
        return re.sub("\0(\\d+)\0", lambda match: quoted[int(match[1])], word)

    comment = r"(?:^|(?<=[\s;]))[#!].*" if marks_in_names else r"[#!].*"
    text = "\n".join(text.removeprefix("\ufeff").splitlines())
    if string := _R_STRING.fullmatch(text):
        text = "\n" * string[1].count("\n") + string[3]
    text = re.sub(rf"`([^`\n]+)`|{comment}", hidden, text, flags=re.M)
    # A tilde that is copied from a PDF is often another character.
    formulas = _formulas(text.replace("\u02dc", "~").replace("\u223c", "~"))
    return [
        found._replace(lhs=shown(found.lhs), rhs=shown(found.rhs))
        for line, formula in formulas
        for found in _statements(line, formula, listing([" ".join(shown(formula).split())]))
    ]


def _formulas(text: str) -> Iterator[tuple[int, str]]:
    """Each with its first line. A line break beside an operator or a plus does not end one."""
    whole = r"[^;\s](?:[^;\n]|(?<=[+~*,(])\s+|\s+(?=[+~*)]|=~))*"
    text = re.sub(r"[^\S\n]+$", "", text, flags=re.M)
    for match in re.finditer(whole, text):
        yield text.count("\n", 0, match.start()) + 1, match[0]


def _statements(line: int, formula: str, said: str) -> list[Statement]:
    formula = re.sub(r"=[^\S\n]+~", "=~", formula)
    found = _OPERATOR.search(formula)
    for form, (mark, what) in _UNBUILT_FORMS.items():
        if re.search(form, formula):
            raise refusal(line, f"{said} uses {mark}, and latentia has no {what}.")
    for mark, what in _UNBUILT.items():
        # Beside a real operator, a single character may be part of a name.
        if mark in formula and (len(mark) > 1 or found is None):
            raise refusal(line, f"{said} uses {mark}, and latentia has no {what}.")
    if found is None:
        raise refusal(line, f"{said} has no operator. {_FORM}.")
    left, right = formula[: found.start()], formula[found.end() :]
    if "~" in right or "*" in left:
        raise refusal(line, f"{said} is not one statement. {_FORM}.")
    terms: dict[str, tuple[Modifiers, int]] = {}
    for term in re.finditer(r"(?:^|\+)\s*((?:\([^()]*\)|(?<=\d[eE])\+(?=\d+\s*\*)|[^+])*)", right):
        at = line + formula.count("\n", 0, found.end() + term.start(1))
        typed = re.sub(rf"^\(?({_NUMBER})\)?\s*\?(?=\s*\S)", r"start(\1)*", term[1])
        *words, name = (word.strip() for word in typed.split("*"))
        if found[0] == "~" and not words and name == "0":
            words, name = ["0"], "1"
        # lavaan gives a parameter a second modifier by naming it again in the same statement.
        known = terms[name][0] if name in terms else Modifiers()
        if name in terms and not (words and any(known)):
            raise refusal(at, f"{listing([name])} is given twice in {said}.")
        for word in words:
            new = _modifier(at, word)
            if any(a and b for a, b in zip(known, new)):
                raise refusal(at, f"{listing([name])} is given twice in {said}.")
            known = Modifiers._make(a or b for a, b in zip(known, new))
        terms[name] = known, at
    names = [name.strip() for name in left.split("+")]
    if not (all(names) and all(terms)):
        raise refusal(line, f"{said} lacks a name beside its operator or a plus. {_FORM}.")
    op = cast(Operator, found[0])
    return [
        Statement(lhs, "~1", "", *own) if (op, rhs) == ("~", "1") else Statement(lhs, op, rhs, *own)
        for lhs in names
        for rhs, own in terms.items()
    ]


def _modifier(line: int, word: str) -> Modifiers:
    function, inner = "", word
    while call := re.fullmatch(r"(c|start|label|)\s*\((.*)\)", inner, re.S):
        function, inner = function or call[1].removeprefix("c"), call[2].strip()
    items = [item.strip() for item in inner.split(",")]
    numbers = ["".join(item.replace("\u2212", "-").split()) for item in items]
    if function != "label" and all(re.fullmatch(f"NA|{_NUMBER}", item) for item in numbers):
        values = tuple(None if item == "NA" else float(item) for item in numbers)
        return Modifiers(starts=values) if function else Modifiers(values)
    if function != "start" and all(re.fullmatch(rf"{_LABEL}|\".*\"|'.*'", x) for x in items):
        return Modifiers(labels=tuple("" if x == "NA" else x.strip("\"'") for x in items))
    raise refusal(
        line,
        f"the modifier {listing([word])} is not built. Before a * put a number, NA, a label, "
        "start(number), or c(...) with numbers or with labels.",
    )
