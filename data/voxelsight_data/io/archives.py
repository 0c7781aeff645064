"""The members of archives, and the temporary files that an import unpacks them to."""

import itertools
import re
import shutil
import stat
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from voxelsight.schemas.data_options import ARCHIVE_ENDINGS
from voxelsight.schemas.errors import InputError
from voxelsight_data.io import limits
from voxelsight_data.io.sources import Source, reading
from voxelsight_data.prepare.account import Account
from voxelsight_data.prepare.ordering import natural

CLUTTER = re.compile(r"(^|/)(__MACOSX/|\.[^/.]|thumbs\.db$|desktop\.ini$|~\$)", re.IGNORECASE)


def without_archive_ending(name: str) -> str:
    """`photos`, of `photos.tar.gz`."""
    return next((name[: -len(e)] for e in ARCHIVE_ENDINGS if name.lower().endswith(e)), name)


@dataclass(frozen=True)
class Member:
    """One file of an archive, still in its zip or already copied out of its tar."""

    name: str  # its path in its archive, behind the name of each archive around that
    size: int
    location: Path | tuple[zipfile.ZipFile, zipfile.ZipInfo]

    def open(self) -> IO[bytes]:
        """Its bytes, from the start."""
        if isinstance(self.location, Path):
            return self.location.open("rb")
        return self.location[0].open(self.location[1])


class Scratch(ExitStack):
    """An import's temporary files, open handles and account. Members never keep their paths."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder, self.numbers = folder, itertools.count()
        self.count = self.bytes = 0
        self.account = Account()

    def new_path(self, ending: str = "") -> Path:
        """Where a temporary file can be written."""
        return self.folder / f"{next(self.numbers)}{ending}"

    def _admit(self, archive: str, name: str, size: int, is_link: bool) -> str:
        name = name.replace("\\", "/").removeprefix("./")
        if is_link or name.startswith("/") or ".." in name.split("/"):
            raise InputError(
                f"{archive} holds {name}, a link or a path that leaves the archive.\n"
                "Pack the files themselves, with paths inside the archive."
            )
        self.count, self.bytes = self.count + 1, self.bytes + size
        limits.check(archive, self.count, limits.MEMBERS, "files")
        limits.check(archive, self.bytes, limits.UNPACKED_BYTES, "bytes once unpacked")
        return name

    def _copy(self, stream: IO[bytes]) -> Path:
        with stream, (path := self.new_path()).open("wb") as file:
            shutil.copyfileobj(stream, file)
        return path

    def extract(self, member: Member) -> Source:
        """The member as a file on disk."""
        with reading(member.name):
            return Source(
                member.name,
                member.location if isinstance(member.location, Path) else self._copy(member.open()),
            )

    def _zip_members(self, source: Source) -> Iterator[Member]:
        archive = self.enter_context(zipfile.ZipFile(source.path))
        for info in archive.infolist():
            if not info.is_dir():
                name = self._admit(
                    source.name,
                    info.filename,
                    info.file_size,
                    stat.S_ISLNK(info.external_attr >> 16),
                )
                yield Member(name, info.file_size, (archive, info))

    def _tar_members(self, source: Source) -> Iterator[Member]:
        with tarfile.open(source.path, errors="replace") as archive:
            for info in archive:
                if not info.isdir():
                    name = self._admit(
                        source.name, info.name, info.size, not info.isreg() or info.issparse()
                    )
                    if stream := archive.extractfile(info):
                        yield Member(name, info.size, self._copy(stream))
            archive.fileobj.seek(
                archive.offset
            )  # tarfile takes a cut or damaged header for the end
            if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise EOFError("it has no end mark")

    def members(self, source: Source, depth: int = 0) -> list[Member]:
        """An archive's files in natural order, with those of the archives in it."""
        with reading(source.name):
            found = list(
                self._tar_members(source) if source.kind == "tar" else self._zip_members(source)
            )
        members = []
        for member in sorted(found, key=lambda member: (natural(member.name), member.name)):
            if CLUTTER.search(member.name):
                continue
            if not member.name.lower().endswith(ARCHIVE_ENDINGS):
                members.append(member)
                continue
            limits.check(source.name, depth + 2, 3, "levels of archives")
            inner = self.members(self.extract(member), depth + 1)
            members += [Member(f"{member.name}/{m.name}", m.size, m.location) for m in inner]
        return members

    def unpack(self, sources: list[Source], skip: str = r"\.(json|md|pdf)$") -> list[Source]:
        """The files, with each archive replaced by its members."""
        files = []
        for source in sources:
            if source.kind not in ("zip", "tar"):
                files.append(source)
                continue
            members = self.members(source)
            skipped = {member.name for member in members if re.search(skip, member.name)}
            self.account.leave("file", sorted(skipped), source.name)
            is_pair = all(member.name.startswith(f"{source.stem}.") for member in members)
            if is_pair:  # a NIfTI header and its image, which were packed to travel together
                folder = source.name[: source.name.rfind("/") + 1]
            else:
                folder = f"{without_archive_ending(source.name)}/" if len(sources) > 1 else ""
            files += [
                self.extract(replace(member, name=folder + member.name))
                for member in members
                if member.name not in skipped
            ]
        if sources and not files:
            raise InputError(f"{sources[0].name} holds no data files.")
        return files


@contextmanager
def scratch_beside(out: Path) -> Iterator[Scratch]:
    """Not in the system's temporary folder, which is often small or in memory."""
    with TemporaryDirectory(dir=out.parent) as folder, Scratch(Path(folder)) as scratch:
        yield scratch
