"""Planning an experiment: from its settings to the steps that make its models and its report."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from voxelsight.planning import custom
from voxelsight.planning.catalogue.model_steps import CUSTOM, METHODS
from voxelsight.planning.catalogue.priors import PRIORS
from voxelsight.planning.catalogue.step import Queue
from voxelsight.planning.catalogue.steps import STEPS
from voxelsight.planning.presets import OptionGroups
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.groups import GROUPS
from voxelsight.schemas.options import BankOptions, CategoryOptions, GeneratorOptions, Options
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

    def with_sources(self) -> list["Plan"]:
        """Every plan before it, each once and after its inputs, and then itself."""
        sources = [own for given in self.inputs.values() for own in given if isinstance(own, Plan)]
        return [*dict.fromkeys(plan for source in sources for plan in source.with_sources()), self]


@dataclass(frozen=True)
class Experiment:
    """One subject under one choice of options and one seed."""

    dataset: str
    trials: Trials
    image_sets: list[str]
    generator: str | None
    options: OptionGroups
    seed: int
    # The digests of users' own methods. A study's experiments share them, as they take a search.
    code: dict[str, str] = field(default_factory=dict)

    @cached_property
    def split(self) -> TrialSplit:
        return given_split(self.trials, self.options.of(Selection))

    @cached_property
    def models(self) -> dict[str, Plan | str]:
        """Those planned so far, by kind, since methods share some."""
        return {}

    def plan(
        self,
        kind: str,
        options: Options | None = None,
        /,
        **inputs: Plan | str | Sequence[Plan | str] | None,
    ) -> Plan:
        """One step on its dataset, by default with the options of that step's group."""
        step = STEPS[kind]
        if "dataset" in step.inputs:
            inputs["dataset"] = self.dataset
        given: dict[str, list[Plan | str]] = {
            name: [sources] if isinstance(sources, Plan | str) else list(sources)
            for name, sources in inputs.items()
            if sources
        }
        options = options or self.options[step.group or kind]
        return Plan(kind, options, given, self.options.of(Selection), self.seed, queue="long")


def _plan_generator(experiment: Experiment) -> Plan | str:
    if experiment.generator:
        return experiment.generator
    unused = experiment.options.of(GeneratorOptions).extra_images == 0
    return experiment.plan("train-generator", images=None if unused else experiment.image_sets)


def _categories(experiment: Experiment) -> list[str]:
    """The categories that can be decoded; none if there are fewer than two."""
    options, labels = experiment.options.of(CategoryOptions), experiment.trials.category
    if options.source == "classifier":
        return sorted(options.classes or GROUPS)
    trials = experiment.split.train + experiment.split.validation
    names = {labels[trial] for trial in trials} - {""} if labels else set()
    return sorted(names) if options.source == "dataset" and len(names) > 1 else []


def _banks(experiment: Experiment, prior: str, categories: list[str]) -> list[BankOptions]:
    """One for each category if the prior can be kept to each one's classes, or else one in all."""
    options = experiment.options.of(BankOptions).model_copy(update={"prior": prior})
    own_map = experiment.options.of(CategoryOptions).classes
    classes = {name.casefold(): numbers for name, numbers in (own_map or GROUPS).items()}
    unmapped = [name for name in categories if not classes.get(name.casefold())]
    if own_map and unmapped:
        raise InputError(f"categories.classes gives no ImageNet class for {', '.join(unmapped)}.")
    if unmapped or not categories or not PRIORS[prior].has_classes:
        return [options]
    return [
        options.model_copy(update={"category": name, "classes": classes[name.casefold()]})
        for name in categories
    ]


def _plan_bvrm(experiment: Experiment) -> Plan:
    prior = experiment.options.of(BankOptions).chosen_prior(bool(experiment.image_sets))
    takes, categories = PRIORS[prior].takes, _categories(experiment)
    if takes == "images" and not experiment.image_sets:
        raise InputError(
            f"The prior `{prior}` searches the extra images. Give some as `image_sets`."
        )
    banks = [
        experiment.plan(
            "build-bank",
            options,
            encoder=plan_model(experiment, "fit-encoder"),
            images=experiment.image_sets if takes == "images" else None,
            generator=plan_model(experiment, "train-generator") if takes == "generator" else None,
        )
        for options in _banks(experiment, prior, categories)
    ]
    decoder = experiment.plan("fit-categories") if categories else None
    return experiment.plan("make-ranker", banks=banks, categories=decoder)


# The steps whose inputs depend on their options. All others' follow from the catalogue.
PLANNERS: dict[str, Callable[[Experiment], Plan | str]] = {
    "train-generator": _plan_generator,
    "make-ranker": _plan_bvrm,
}


def _sources(kind: str) -> dict[str, str]:
    """For each input of a step that another step makes, that step's kind."""
    slots = STEPS[kind].inputs.items()
    return {name: slot.accepts[0] for name, slot in slots if slot.accepts[0] in STEPS}


def steps_behind(kind: str, given: Container[str] = ()) -> list[str]:
    """The kinds of step that one may need first, when those `given` are done already."""
    direct = [source for source in _sources(kind).values() if source not in given]
    further = [own for source in direct for own in steps_behind(source, given)]
    return list(dict.fromkeys(direct + further))


def _plan_from_catalogue(experiment: Experiment, kind: str, options: Options | None = None) -> Plan:
    models = {name: plan_model(experiment, source) for name, source in _sources(kind).items()}
    images = experiment.image_sets if "images" in STEPS[kind].inputs else None
    return experiment.plan(kind, options, **models, images=images)


def plan_model(experiment: Experiment, kind: str) -> Plan | str:
    """The step, with the experiment's images and a plan of every other model that it takes."""
    if kind not in experiment.models:
        special = PLANNERS.get(kind)
        plan = special(experiment) if special else _plan_from_catalogue(experiment, kind)
        experiment.models[kind] = plan
    return experiment.models[kind]


def _plan_custom(experiment: Experiment, method: str) -> Plan:
    if method not in experiment.code:
        experiment.code[method] = custom.source_digest(method)
    options = experiment.options[method].model_copy(update={"code": experiment.code[method]})
    return replace(_plan_from_catalogue(experiment, CUSTOM, options), name=method)


def _default_methods(experiment: Experiment) -> list[str]:
    """All of ours, but for those with an encoder if there are too few stimuli to fit one."""
    trials = experiment.split.train + experiment.split.validation
    if len({experiment.trials.stimulus[trial] for trial in trials}) >= ENCODER_STIMULI:
        return list(METHODS)
    return [name for name, kind in METHODS.items() if "fit-encoder" not in steps_behind(kind)]


def plan_experiment(experiment: Experiment, methods: list[str], first_look: bool = True) -> Plan:
    """The report, and through its inputs every step before it. Ridge is always its baseline.

    With the default methods, a `first_look` at the quick ones comes before all else, since steps
    run in the order of the catalogue's inputs.
    """
    names = dict.fromkeys(methods or _default_methods(experiment))
    users_own = [_plan_custom(experiment, name) for name in names if name not in METHODS]
    if not experiment.split.test:
        raise InputError("The dataset has no test trials. Mark some as `test` in its split.")
    floor = experiment.plan("reconstruct", model=plan_model(experiment, "fit-ridge"))
    ours = {
        kind: experiment.plan("reconstruct", model=plan_model(experiment, kind))
        for name, kind in METHODS.items()
        if name in names
    }
    theirs = [experiment.plan("reconstruct", model=model) for model in users_own]
    early = None
    if first_look and not methods:
        quick = [plan for kind, plan in ours.items() if STEPS[kind].quick]
        early = experiment.plan("report", floor=floor, reconstructions=quick)
        early = replace(early, name="first look")
    return experiment.plan(
        "report", first_look=early, floor=floor, reconstructions=[*ours.values(), *theirs]
    )
