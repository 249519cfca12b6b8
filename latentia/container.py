"""The limits that Linux control groups put on this process, as in Docker, Kubernetes and Slurm."""

import math
from functools import cache
from pathlib import Path

_MEMBERSHIP, _ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# In versions 2 and 1: the limit, the use, and the prefix of a whole group's statistics.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)
_UNLIMITED_BYTES = 2**60


@cache
def most_cores() -> float:
    """The CPU quota in cores, rounded up; infinite if there is none."""
    cores = math.inf
    for folder in _folders("cpu"):
        quota = _words(folder / "cpu.max") or [
            *_words(folder / "cpu.cfs_quota_us"),
            *_words(folder / "cpu.cfs_period_us"),
        ]
        if len(quota) == 2 and quota[0].isdigit():
            cores = min(cores, math.ceil(int(quota[0]) / int(quota[1])))
    return cores


def free_memory() -> float:
    """Bytes left under the tightest limit; infinite if there is none."""
    free = math.inf
    for limit, usage, prefix in _memory_limits():
        words = _words(usage.with_name("memory.stat"))
        statistics = dict(zip(words[::2], words[1::2]))
        # Cached files count as use, but are given up on demand.
        cached = sum(int(statistics.get(f"{prefix}{k}active_file", 0)) for k in ("", "in"))
        free = min(free, limit - sum(map(int, _words(usage))) + cached)
    return max(free, 0)


@cache
def _memory_limits() -> list[tuple[int, Path, str]]:
    return [
        (int(word), folder / usage, prefix)
        for folder in _folders("memory")
        for limit, usage, prefix in _MEMORY_FILES
        for word in _words(folder / limit)
        if word.isdigit() and int(word) < _UNLIMITED_BYTES
    ]


def _folders(controller: str) -> list[Path]:
    """This process's group and each above it. A container may see its own as the root."""
    folders = []
    for line in _text(_MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            folders += [_ROOT / controllers / each for each in (group, *group.parents)]
    return folders


def _words(path: Path) -> list[str]:
    return _text(path).split()


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8", "replace")
    except OSError:
        return ""
