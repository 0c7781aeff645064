"""Methods as pure functions from an experiment's settings to the steps that make a model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from voxelsight.catalogue import STEPS, Queue
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.groups import GROUPS
from voxelsight.schemas.options import Options
from voxelsight.schemas.selection import (
    ENCODER_STIMULI,
    Selection,
    Trials,
    choose_sides,
    stimuli_by_side,
)


@dataclass(frozen=True, eq=False)
class Plan:
    """A step with complete options. Each input is an id, or the plan that will make it."""

    kind: str
    options: Options
    inputs: dict[str, list["Plan | str"]]
    selection: Selection = field(default_factory=Selection)
    seed: int = 0
    name: str | None = None
    queue: Queue | None = None


@dataclass(frozen=True)
class Experiment:
    dataset: str
    trials: Trials
    image_sets: list[str]
    generator: str | None
    options: dict[str, Any]  # complete, by group
    seed: int

    def plan(self, kind: str, change: dict[str, Any] | None = None, **inputs: Any) -> Plan:
        step = STEPS[kind]
        if "dataset" in step.inputs:
            inputs["dataset"] = self.dataset
        given = {name: v if isinstance(v, list) else [v] for name, v in inputs.items() if v}
        options = self.options[step.group or ""].model_copy(update=change)
        return Plan(kind, options, given, self.options["selection"], self.seed, queue="long")


def _generator(e: Experiment) -> Plan | str:
    unused = e.options["generator"].extra_images == 0
    return e.generator or e.plan("train-generator", images=None if unused else e.image_sets)


def ridge(e: Experiment) -> Plan:
    return e.plan("fit-ridge")


def hsgan(e: Experiment) -> Plan:
    return e.plan("train-decoder", generator=_generator(e))


def _categories(e: Experiment) -> list[str]:
    """The categories that can be decoded; none if there are fewer than two."""
    options, labels = e.options["categories"], e.trials.category
    if options.source == "classifier":
        return sorted(options.classes or GROUPS)
    sides = choose_sides(e.trials, e.options["selection"])
    names = {labels[row] for row in sides.train + sides.validation} - {""} if labels else set()
    return sorted(names) if options.source == "dataset" and len(names) > 1 else []


def bvrm(e: Experiment) -> Plan:
    prior = e.options["bank"].prior
    if prior == "auto":
        prior = "images" if e.image_sets else "generator"
    if prior == "images" and not e.image_sets:
        raise InputError(
            "The prior `images` searches the extra images. Give some with --extra-images."
        )
    names, own = _categories(e), e.options["categories"].classes
    classes = {name.casefold(): numbers for name, numbers in (own or GROUPS).items()}
    unmapped = [name for name in names if not classes.get(name.casefold())]
    if own and unmapped:
        raise InputError(f"categories.classes gives no ImageNet class for {', '.join(unmapped)}.")
    inputs = {
        "encoder": e.plan("fit-encoder"),
        "images": e.image_sets if prior == "images" else None,
        "generator": _generator(e) if prior == "generator" else None,
    }
    # Only BigGAN can be told a category, and only one whose classes are known.
    split = prior == "biggan" and names and not unmapped
    banks = (
        [{"category": name, "classes": classes[name.casefold()]} for name in names]
        if split
        else [{}]
    )
    return e.plan(
        "make-ranker",
        banks=[e.plan("build-bank", {"prior": prior, **bank}, **inputs) for bank in banks],
        categories=e.plan("fit-categories") if names else None,
    )


def hybrid(e: Experiment) -> Plan:
    return e.plan(
        "make-hybrid", encoder=e.plan("fit-encoder"), decoder=hsgan(e), images=e.image_sets
    )


METHODS: dict[str, Callable[[Experiment], Plan]] = {
    "ridge": ridge,
    "hsgan": hsgan,
    "bvrm": bvrm,
    "hybrid": hybrid,
}


def plan_experiment(e: Experiment, methods: list[str]) -> Plan:
    """The report, and through its inputs every step before it."""
    for name in set(methods) - METHODS.keys():
        raise InputError(f"There is no method {name}. Choose from {', '.join(METHODS)}.")
    if not choose_sides(e.trials, e.options["selection"]).test:
        raise InputError("The dataset has no test trials. Mark some as `test` in its split.")
    few = len(stimuli_by_side(e.trials, e.options["selection"])["train"]) < ENCODER_STIMULI
    wanted = methods or (["ridge", "hsgan"] if few else list(METHODS))
    chosen = [method for name, method in METHODS.items() if name in wanted]
    results = [e.plan("reconstruct", model=method(e)) for method in chosen]
    return e.plan("report", floor=e.plan("reconstruct", model=ridge(e)), reconstructions=results)
