"""How a step describes itself to a report."""

from dataclasses import dataclass, field

from voxelsight.planning.catalogue import resolve
from voxelsight.planning.catalogue.steps import STEPS
from voxelsight.planning.presets import resolve_options
from voxelsight.schemas.options import Options, Schedule
from voxelsight.schemas.summaries import StepSummary

NETWORKS = {"resnet18": "ResNet-18", "resnet50": "ResNet-50", "vgg19": "VGG-19"}


@dataclass(frozen=True)
class Description:
    """What a model step's `describe` makes of its options and its summary."""

    sentence: str  # for the paragraph of methods
    departures: list[str] = field(default_factory=list)  # from the paper that it follows


def describe_step(kind: str, options: Options, summary: StepSummary) -> Description:
    """What the step that fitted a model says of itself."""
    found: Description = resolve(STEPS[kind].model).describe(options, summary)
    return found


def length(schedule: Options) -> str:
    """How long a training was, in words."""
    assert isinstance(schedule, Schedule)
    return f"{schedule.steps:,} steps" if schedule.steps else f"{schedule.epochs:,} epochs"


def unlike_the_paper(group: str, options: Options, *ignored: str) -> list[str]:
    """A sentence on the options that differ from the `paper` preset's, if any do."""
    paper, changed = resolve_options("paper", {})[group], []
    trains = isinstance(options, Schedule) and "epochs" not in ignored
    if trains and length(options) != length(paper):
        changed.append(f"training took {length(options)}, not {length(paper)}")
    changed += [
        f"{name} is {getattr(options, name)}, not {value}"
        for name, value in paper
        if getattr(options, name) != value and name not in ("epochs", "steps", *ignored)
    ]
    return [f"Unlike the published {group}: {'; '.join(changed)}."] if changed else []
