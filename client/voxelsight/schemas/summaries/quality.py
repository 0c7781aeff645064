"""How far to trust responses that were estimated from runs."""

from pydantic import Field

from voxelsight.schemas.base import Schema
from voxelsight.schemas.wording import counted

MOVED = 0.5  # mm of framewise displacement above which a volume counts as moved


class Spread(Schema):
    """A figure's 5th, 50th and 95th percentile over voxels."""

    low: float
    median: float
    high: float


class Motion(Schema):
    """A run's framewise displacement, in mm."""

    mean: float
    largest: float
    moved_volumes: int = Field(description=f"Those above {MOVED} mm.")


class RunQuality(Schema):
    """One run, as it was understood."""

    name: str = Field(description="What tells it from the other runs.")
    volumes: int
    unsteady_volumes: int = Field(description="Left out, since they were not in a steady state.")
    trials: int
    tr: float
    start_time: float = Field(description="Seconds into each volume that its slices refer to.")
    confounds: int
    noise_components: int
    motion: Motion | None = Field(description="None if no confounds tell it.")
    shift: float | None = Field(description="Seconds to add to its onsets, if they seem off.")


class Reliability(Schema):
    """How alike a voxel's responses are to two showings of one stimulus in different runs."""

    stimuli: int
    r: Spread


class ResponseQuality(Schema):
    """Of one estimate. Only its reliability depends on which stimulus a trial showed."""

    units: str
    voxels: int = Field(description="In the mask.")
    responding_voxels: int
    variance_explained: Spread | None = Field(description="In the responding voxels.")
    delay: Spread | None = Field(description="Seconds from a brief event to their peaks.")
    delay_map: str = Field(pattern=r"^[A-Za-z0-9+/]*=*$", description="A PNG, in base64.")
    shift: float | None = Field(description="Seconds to add to all onsets, if they seem off.")
    runs: list[RunQuality]
    reliability: Reliability | None = Field(None, description="Of a dataset with enough repeats.")

    def _motion(self) -> str:
        known = [(run.motion, run) for run in self.runs if run.motion]
        if not known:
            return "not known, since no confounds give it"
        volumes = sum(run.volumes for _, run in known)
        mean = sum(motion.mean * run.volumes for motion, run in known) / volumes
        moved = sum(motion.moved_volumes for motion, _ in known)
        worst, run = max(known, key=lambda pair: pair[0].largest)
        return (
            f"{mean:.2f} mm a volume on average, and at most {worst.largest:.2f} mm (in "
            f"{run.name}); {moved:,} of {volumes:,} volumes moved over {MOVED} mm"
        )

    def facts(self) -> list[tuple[str, str]]:
        """Each main figure's label, and the figure in words."""
        volumes = sum(run.volumes for run in self.runs)
        runs = f"{counted(len(self.runs), 'run')} of {volumes:,} volumes in all; in {self.units}"
        facts = [
            ("Estimated from", runs),
            ("Motion", self._motion()),
            ("Responding", f"{self.responding_voxels:,} of {self.voxels:,} voxels"),
        ]
        if share := self.variance_explained:
            figures = (
                f"{100 * share.median:.1f} % ({100 * share.low:.1f} to {100 * share.high:.1f})"
            )
            facts.append(("Variance explained", f"{figures} in those, by the events"))
        if delay := self.delay:
            figures = f"{delay.median:.1f} s ({delay.low:.1f} to {delay.high:.1f})"
            facts.append(("Delay", f"{figures} from an event to their peak"))
        if self.reliability:
            r, stimuli = self.reliability.r, self.reliability.stimuli
            figures = f"r = {r.median:.2f} ({r.low:.2f} to {r.high:.2f})"
            facts.append(("Reliability", f"{figures} between two showings of {stimuli:,} stimuli"))
        return facts
