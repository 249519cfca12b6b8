import numpy as np
from matplotlib.collections import LineCollection, PathCollection

AWKWARD = [
    r"$\frac$ 1",
    "$5 to $6",
    "<script>x</script>",
    "a &amp; b",
    "</td><b>",
    "{{ 7 * 7 }}",
    "_first",
    '"><img src=x>',
    "größe",
]
AWKWARD_FACTORS = ["$x^$", "<i>two", "_three"]


def cells(ax):
    return np.ma.filled(ax.images[0].get_array(), np.nan)


def texts(artists):
    return [artist.get_text() for artist in artists]


def note(ax):
    """The lines under the title."""
    return ax.texts[-1].get_text().replace("\n", " ")


def scatters(ax):
    return [c for c in ax.collections if isinstance(c, PathCollection)]


def points(ax):
    return [np.asarray(c.get_offsets()) for c in scatters(ax)]


def bars(ax):
    """For each set of bars: (bar, end, x or y)."""
    return [np.array(c.get_segments()) for c in ax.collections if isinstance(c, LineCollection)]


def hollow(scatter):
    return (scatter.get_facecolors() == 1).all(axis=1)
