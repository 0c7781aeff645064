"""What the file system under a folder can be trusted with."""

import re
from pathlib import Path

MOUNTS = Path("/proc/self/mounts")
# Any other may be NFS, Lustre, GPFS, BeeGFS, CephFS, SMB, FUSE or the like.
LOCAL = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "tmpfs", "overlay"}


def _unescape(path: str) -> str:
    """The kernel writes a space as `\\040`."""
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), path)


def is_local(folder: Path) -> bool:
    """Whether it is known to lie on this machine's own disk or memory."""
    try:
        lines = MOUNTS.read_text(errors="surrogateescape").splitlines()
    except OSError:
        return False
    # Of two mounts at one point, the later hides the earlier.
    kinds = {Path(_unescape(point)): kind for _, point, kind, *_ in map(str.split, lines)}
    folder = folder.resolve()
    return next((kinds[at] for at in (folder, *folder.parents) if at in kinds), None) in LOCAL
