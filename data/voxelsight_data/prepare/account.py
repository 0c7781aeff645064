"""What an import tells of its work: what it decided, what it dropped and what it did not use."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from voxelsight.schemas.summaries.quality import ResponseQuality
from voxelsight.schemas.wording import counted, some


@dataclass
class Account:
    """Each stage of an import writes to it, and the summary is made from it."""

    notes: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)
    rows: dict[str, list[int]] = field(default_factory=dict)  # the user's dropped rows, by cause
    voxels: dict[str, list[int]] = field(default_factory=dict)  # the dropped voxels' ids, likewise
    split_lists: list[str] = field(default_factory=list)  # arrays named as lists of one split
    sessions: int = 0  # whether or not they are to be corrected
    warnings: list[str] = field(default_factory=list)
    estimate_records: list[str] = field(default_factory=list)  # as found in the files' headers
    quality: ResponseQuality | None = None  # of the estimate that the responses came from
    simulated: bool = False

    def note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)

    def note_simulated(self) -> None:
        self.simulated = True
        self.note("This subject is simulated. No brain made these responses.")

    def leave(self, noun: str, names: Sequence[str], owner: str) -> None:
        """Record that those columns, arrays or files of `owner` played no part."""
        if names:
            self.unused.append(f"{counted(len(names), noun)} of {owner}: {some(names)}")
