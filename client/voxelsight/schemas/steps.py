"""What a step is handed: options, local folders, and a way to report and to be stopped."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from voxelsight.schemas.errors import Stopped
from voxelsight.schemas.options import Options
from voxelsight.schemas.resources import Failure
from voxelsight.schemas.selection import Selection
from voxelsight.schemas.summaries import StepSummary


@dataclass
class Monitor:
    """A long computation's link to its caller. The default one does nothing."""

    on_progress: Callable[[float, str, dict[str, float]], None] = lambda *_: None
    stopping: Callable[[], bool] = lambda: False
    checkpoints: Path | None = None  # holds what an earlier attempt saved
    on_save: Callable[[Path], None] = lambda _: None  # told of each finished file in that folder
    on_sample: Callable[[bytes], None] = lambda _: None  # shown a JPEG of how training is going
    save_every: float = 300.0  # seconds

    def progress(
        self, fraction: float, message: str, values: dict[str, float] | None = None
    ) -> None:
        """Report progress, and stop here if the caller has asked for that."""
        self.on_progress(fraction, message, values or {})
        if self.stopping():
            raise Stopped


@dataclass(frozen=True)
class Artifact:
    """An uploaded file, or the folder that a finished job made."""

    id: str
    kind: str
    name: str
    key: str
    path: Path
    seed: int = 0
    options: Options | None = None  # of the class that the catalogue declares for its kind
    summary: StepSummary | None = None  # likewise. A file or a failed job has neither
    dependencies: dict[str, list["Artifact"]] = field(default_factory=dict)  # inputs still needed
    failure: Failure | None = None  # why it made nothing; only a tolerant step is given such

    def options_as[OptionsT: Options](self, kind: type[OptionsT]) -> OptionsT:
        """Its options, for a caller who knows their class from the slot that it came in."""
        if not isinstance(self.options, kind):
            raise TypeError(f"{self.id} ({self.kind}) has no {kind.__name__}")
        return self.options

    def summary_as[SummaryT: StepSummary](self, kind: type[SummaryT]) -> SummaryT:
        """Its summary, likewise."""
        if not isinstance(self.summary, kind):
            raise TypeError(f"{self.id} ({self.kind}) has no {kind.__name__}")
        return self.summary

    def dependency(self, name: str) -> "Artifact":
        """The one in that slot."""
        return self.dependencies[name][0]


@dataclass(frozen=True)
class StepContext[OptionsT]:
    """One run of a step. It writes its files into `out`, which exists and is empty."""

    options: OptionsT
    inputs: dict[str, list[Artifact]]
    out: Path
    selection: Selection = field(default_factory=Selection)
    seed: int = 0
    monitor: Monitor = field(default_factory=Monitor)
    kind: str = field(kw_only=True)  # of the step, for a function that serves several

    def one(self, name: str) -> Artifact:
        """The input in a slot that takes exactly one."""
        return self.inputs[name][0]

    def all(self, name: str) -> list[Artifact]:
        """The inputs in a slot, which may be none."""
        return self.inputs.get(name, [])
