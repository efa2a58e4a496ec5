"""The settings of this process's control groups, by which schedulers and containers limit it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_MEMBERSHIP = Path("/proc/self/cgroup")
_ROOT = Path("/sys/fs/cgroup")


def read_cgroup_limits(controller: str, v2: list[str], v1: list[str]) -> Iterator[list[int]]:
    """Yield the limits of `controller` for this process's cgroup and each ancestor.

    `v2` and `v1` name the files to read under each version of cgroups. In a container only the
    root may be visible.
    """
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        root, names = (_ROOT / controller, v1) if controllers else (_ROOT, v2)
        path = PurePosixPath(group.lstrip("/"))
        for level in (path, *path.parents):
            with suppress(OSError, ValueError):  # No such level, or "max".
                words = " ".join((root / level / name).read_text() for name in names).split()
                if min(numbers := [int(word) for word in words]) > 0:
                    yield numbers
