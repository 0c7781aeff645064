"""Where a worker keeps its copies of inputs and its unfinished outputs."""

import errno
import mmap
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PREFIX = "voxelsight-worker-"


def _refuses_maps(folder: Path) -> bool:
    """Steps map their arrays into memory, which some network file systems do not allow."""
    with tempfile.TemporaryFile(dir=folder) as file:
        file.truncate(1)
        try:
            mmap.mmap(file.fileno(), 1).close()
        except OSError as error:
            return error.errno in (errno.ENODEV, errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL)
    return False


def _remove(link: Path) -> None:
    if link.is_symlink():
        if link.readlink().name.startswith(PREFIX):
            shutil.rmtree(link.readlink(), ignore_errors=True)
        link.unlink()


@contextmanager
def workspace(folder: Path) -> Iterator[Path]:
    """The worker's own folder, or a private one under TMPDIR if that cannot be mapped."""
    link = folder / "elsewhere"  # so that the successor of a killed worker finds what it left
    _remove(link)
    if not _refuses_maps(folder):
        yield folder
        return
    link.symlink_to(tempfile.mkdtemp(prefix=PREFIX))
    try:
        yield link.readlink()
    finally:
        _remove(link)
