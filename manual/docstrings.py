"""Docstrings are plain text in Google's style. These hooks make them reStructuredText."""

import re

from manual.reference import escaped, results, returned

_SECTION = re.compile(r"(Args|Returns|Yields|Raises|Attributes|Examples?|Notes?):$")


def as_markup(app, what, name, thing, options, lines):
    """An indented block outside a section or a list is an equation, and is shown as it stands."""
    if lines and re.match(r"\w+\(.*\)$|Alias for field", lines[0]):  # written by Python
        lines.clear()
    # A list of arguments that share a description may run over several lines.
    text = re.sub(r"^    [\w, ]+,\n[\w,\s]+:", _on_one_line, "\n".join(lines), flags=re.MULTILINE)
    marked, prose, may_indent, in_equation = [], [], False, False

    def end_prose():
        # Escaped together, since backticks may span lines.
        marked.extend(escaped("\n".join(prose)).split("\n") if prose else [])
        prose.clear()

    for line in text.split("\n"):
        if line.startswith(" ") and not may_indent:
            if not in_equation:
                end_prose()
                marked += ["", "::", ""]
            in_equation = True
            marked.append(line)
            continue
        if line and not line.startswith(" "):
            starts_list = line.startswith("- ") and not may_indent
            if in_equation or starts_list or (may_indent and not line.startswith("- ")):
                prose.append("")
            in_equation = False
            may_indent = bool(_SECTION.match(line)) or line.startswith("- ")
        (marked if in_equation else prose).append(line)
    end_prose()
    lines[:] = marked
    # Napoleon takes what stands before a colon there for a type, so it is given an empty one.
    for at, line in enumerate(marked):
        if (what == "property" and at == 0) or (at and marked[at - 1] == "Returns:"):
            lines[at] = re.sub(r"^ *(?=\S)", r"\g<0>: ", line)


def _on_one_line(match):
    return "    " + " ".join(match[0].split())


def with_result(app, what, name, thing, options, signature, annotation):
    """A call links to the page of its result. A result's own constructor is private."""
    if thing in results().values():
        return "", None
    names = {cls: full for full, cls in results().items()}
    shown = [f"~{names[cls]}" for cls in returned(thing) if cls in names]
    signature = signature and re.sub(r", _\w+=[^,)]*", "", signature)
    return signature, " | ".join(shown) or None
