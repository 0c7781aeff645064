"""How much memory this machine gives a job, and refusing work that cannot fit in it."""

import os
import resource
from contextlib import suppress
from pathlib import Path

from voxelsight.schemas.errors import InputError
from voxelsight_data.io.limits import GIB

GROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def _group_limits() -> list[int]:
    """Those of this process's control groups and their parents, as Docker and Slurm set them."""
    limits = []
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []:
        _, controller, group = line.split(":", 2)
        if name := {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller):
            for folder in (Path(group), *Path(group).parents):
                with suppress(OSError, ValueError):  # it is not visible here, or it reads "max"
                    file = GROUPS / controller / folder.relative_to("/") / name
                    limits.append(int(file.read_text()))
    return limits


def host_memory() -> int:
    """The bytes that this process could have if nothing else ran."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_group_limits()]
    address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
    return min(limits if address_space == resource.RLIM_INFINITY else [*limits, address_space])


def own_memory(process: int) -> int:
    """A process's resident bytes, but for mapped files. It is 0 if that cannot be told."""
    try:
        _, resident, shared, *_ = Path(f"/proc/{process}/statm").read_text().split()
    except OSError:
        return 0
    return (int(resident) - int(shared)) * os.sysconf("SC_PAGE_SIZE")


def require_memory(what: str, needed: float, remedy: str, gpu_memory: int | None = None) -> None:
    """Refuse if `needed` bytes are more than the host has, or than `gpu_memory` if that is given.

    `needed` must be a lower bound, so that nothing that fits is refused.
    """
    if needed > (available := gpu_memory or host_memory()):
        raise InputError(
            f"{what} needs at least {needed / GIB:,.1f} GiB of memory, and the "
            f"{'GPU' if gpu_memory else 'machine'} has {available / GIB:,.1f} GiB. {remedy}"
        )
