"""Uploaded files, recognised by their content."""

import errno
import gzip
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from voxelsight.planning.catalogue.formats import FORMATS
from voxelsight.schemas.errors import InputError, Stopped

SIGNATURES = {
    "npy": rb"\x93NUMPY",
    "zip": rb"PK(\x03\x04|\x05\x06)",
    "hdf5": rb"(.{512})?\x89HDF\r\n",
    "mat": rb".{124}(\x00\x01IM|\x01\x00MI)",
    **{kind: pattern for entry in FORMATS for kind, pattern in entry.signatures.items()},
    "tar": rb".{257}ustar|BZh.1AY&SY|\xfd7zXZ",
    "pickle": rb"\x80[\x02-\x05]",
    "image": rb"\x89PNG|\xff\xd8\xff|II\*\x00|MM\x00\*|BM.{4}\x00{4}|RIFF.{4}WEBP|GIF8[79]a",
    "xls": rb"\xd0\xcf\x11\xe0",
}


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Libraries meet a damaged file with errors of every type. Each becomes a refusal."""
    try:
        yield
    except (InputError, Stopped):
        raise
    except Exception as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise
        cause = re.sub(r"(?<![\w.])/[^\s'\"]+", name, str(error).strip().partition("\n")[0])[:160]
        raise InputError(
            f"{name} cannot be read ({cause or type(error).__name__}).\n"
            "It is damaged or cut short. Save or copy it again."
        ) from error


@dataclass(frozen=True)
class Source:
    """A file to import: its name as the user knows it, and where its bytes are."""

    name: str
    path: Path

    @property
    def stem(self) -> str:
        return re.sub(r"(\.[A-Za-z]\w{0,4})?(\.gz)?$", "", PurePosixPath(self.name).name, count=1)

    @cached_property
    def zipped(self) -> bool:
        with self.path.open("rb") as file:
            return file.read(2) == b"\x1f\x8b"

    @cached_property
    def kind(self) -> str:
        """One of SIGNATURES, or npz, xlsx, or text for anything else."""
        with (
            reading(self.name),
            gzip.open(self.path) if self.zipped else self.path.open("rb") as file,
        ):
            head = file.read(1024)
        if not head:
            raise InputError(f"{self.name} is empty.\nSave or copy it again.")
        kind = next(
            (k for k, pattern in SIGNATURES.items() if re.match(pattern, head, re.DOTALL)), "text"
        )
        if kind == "pickle":
            raise InputError(
                f"{self.name} is a pickle, which can run code and so is never opened.\n"
                "Save its arrays with numpy.savez instead."
            )
        if kind == "zip":
            with reading(self.name), zipfile.ZipFile(self.path) as archive:
                names = archive.namelist()
            if (
                names
                and all(name.endswith(".npy") for name in names)
                and not self.name.lower().endswith(".zip")
            ):
                return "npz"
            return "xlsx" if "xl/workbook.xml" in names else "zip"
        return kind
