"""Methods as pure functions from an experiment's settings to the steps that make a model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from voxelsight.planning.catalogue.priors import PRIORS
from voxelsight.planning.catalogue.step import Queue
from voxelsight.planning.catalogue.steps import STEPS
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.groups import GROUPS
from voxelsight.schemas.options import Options
from voxelsight.schemas.selection import (
    ENCODER_STIMULI,
    Selection,
    Trials,
    TrialSplit,
    given_split,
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

    @cached_property
    def sides(self) -> TrialSplit:
        return given_split(self.trials, self.options["selection"])

    @cached_property
    def models(self) -> dict[str, Plan | str]:
        """Those planned so far, by kind, since methods share some."""
        return {}

    def plan(self, kind: str, change: dict[str, Any] | None = None, **inputs: Any) -> Plan:
        step = STEPS[kind]
        if "dataset" in step.inputs:
            inputs["dataset"] = self.dataset
        given = {name: v if isinstance(v, list) else [v] for name, v in inputs.items() if v}
        options = self.options[step.group or ""]
        options = options.model_copy(update=change) if change else options
        return Plan(kind, options, given, self.options["selection"], self.seed, queue="long")


def _generator(e: Experiment) -> Plan | str:
    unused = e.options["generator"].extra_images == 0
    return e.generator or e.plan("train-generator", images=None if unused else e.image_sets)


def _categories(e: Experiment) -> list[str]:
    """The categories that can be decoded; none if there are fewer than two."""
    options, labels = e.options["categories"], e.trials.category
    if options.source == "classifier":
        return sorted(options.classes or GROUPS)
    rows = e.sides.train + e.sides.validation
    names = {labels[row] for row in rows} - {""} if labels else set()
    return sorted(names) if options.source == "dataset" and len(names) > 1 else []


def _ranker(e: Experiment) -> Plan:
    prior = e.options["bank"].chosen_prior(bool(e.image_sets))
    takes = PRIORS[prior].takes
    if takes == "images" and not e.image_sets:
        raise InputError(
            f"The prior `{prior}` searches the extra images. Give some as `image_sets`."
        )
    names, own = _categories(e), e.options["categories"].classes
    classes = {name.casefold(): numbers for name, numbers in (own or GROUPS).items()}
    unmapped = [name for name in names if not classes.get(name.casefold())]
    if own and unmapped:
        raise InputError(f"categories.classes gives no ImageNet class for {', '.join(unmapped)}.")
    inputs = {
        "encoder": plan_model(e, "fit-encoder"),
        "images": e.image_sets if takes == "images" else None,
        "generator": plan_model(e, "train-generator") if takes == "generator" else None,
    }
    split = PRIORS[prior].has_classes and names and not unmapped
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


METHODS = {step.method: kind for kind, step in STEPS.items() if step.method}
SPECIAL: dict[str, Callable[[Experiment], Plan | str]] = {
    "train-generator": _generator,
    "make-ranker": _ranker,
}


def _sources(kind: str) -> dict[str, str]:
    """For each input of a step that another step makes, that step's kind."""
    slots = STEPS[kind].inputs.items()
    return {name: slot.accepts[0] for name, slot in slots if slot.accepts[0] in STEPS}


def _needs_encoder(kind: str) -> bool:
    return kind == "fit-encoder" or any(map(_needs_encoder, _sources(kind).values()))


def _with_sources(e: Experiment, kind: str) -> Plan:
    inputs: dict[str, Any] = {name: plan_model(e, made) for name, made in _sources(kind).items()}
    return e.plan(kind, **inputs, images=e.image_sets if "images" in STEPS[kind].inputs else None)


def plan_model(e: Experiment, kind: str) -> Plan | str:
    """The step, with the experiment's images and a plan of every other model that it takes."""
    if kind not in e.models:
        e.models[kind] = SPECIAL[kind](e) if kind in SPECIAL else _with_sources(e, kind)
    return e.models[kind]


def plan_experiment(e: Experiment, methods: list[str]) -> Plan:
    """The report, and through its inputs every step before it."""
    for name in set(methods) - METHODS.keys():
        raise InputError(f"There is no method {name}. Choose from {', '.join(METHODS)}.")
    if not e.sides.test:
        raise InputError("The dataset has no test trials. Mark some as `test` in its split.")
    shown = {e.trials.stimulus[row] for row in e.sides.train + e.sides.validation}
    few = len(shown) < ENCODER_STIMULI
    chosen = [
        kind
        for name, kind in METHODS.items()
        if name in methods or not (methods or (few and _needs_encoder(kind)))
    ]
    floor, *results = (
        e.plan("reconstruct", model=plan_model(e, kind)) for kind in ("fit-ridge", *chosen)
    )
    return e.plan("report", floor=floor, reconstructions=results)
