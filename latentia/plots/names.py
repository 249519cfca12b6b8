"""Users' names as labels: on one line, short, and still told apart."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from os.path import commonprefix

_LONGEST = 40


def short_names(labels: Iterable[object], width: int = _LONGEST) -> list[str]:
    """Long names lose an opening that they share, then their middle.

    Any that still look alike are followed by their position, counted from 1.
    """
    names = ["".join(c if c.isprintable() else " " for c in str(label)) for label in labels]
    by_opening = defaultdict(list)
    for position, name in enumerate(names):
        if len(name) > width:
            by_opening[name[: width // 2]].append(position)
    for group in by_opening.values():
        if len(group) > 1:
            shared = commonprefix([names[position] for position in group])  # noqa: RUF071  (not paths)
            start = _near_end(shared, width // 4)
            for position in group:
                names[position] = "…" + names[position][start:]
    names = [_without_middle(name, width) for name in names]
    counts = Counter(names)
    return [f"{name} #{j + 1}" if counts[name] > 1 else name for j, name in enumerate(names)]


def _near_end(shared: str, context: int) -> int:
    """The start of a word among the last `context` characters, which are kept for their sense."""
    start = len(shared) - context
    return next((j + 1 for j in range(start, len(shared)) if shared[j] in " _.-"), start)


def _without_middle(name: str, width: int) -> str:
    tail = width // 3
    return name if len(name) <= width else f"{name[: width - tail - 1]}…{name[-tail:]}"
