"""A job's key: equal for two steps exactly if they would make the same thing.

Keys are stored. Whatever changes one makes users' finished work run again.
"""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from voxelsight.planning.catalogue.steps import step_of
from voxelsight.planning.experiments import Plan
from voxelsight.schemas.selection import Selection, Trials, stimuli_by_split

InputKey = str | tuple[str, str]  # a job's key, or a file's name and SHA-256
NO_SELECTION = Selection()


def digest(value: object) -> str:
    """The SHA-256 of a value's JSON."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def selection_of(plan: Plan) -> Selection:
    """The selection that its step gets. One without a dataset has nothing to select from."""
    return plan.selection if plan.inputs.get("dataset") else NO_SELECTION


def images_key(trials: Trials, selection: Selection, on_extra_images: bool) -> str:
    """What stands for a dataset in the key of a step that sees only images.

    On extra images, the step leaves out every stimulus. Without any, it learns from the training
    stimuli, so the split matters.
    """
    if on_extra_images:
        return digest([sorted(trials.hashes)])
    splits = stimuli_by_split(trials, selection).values()
    return digest([sorted(trials.hashes[stimulus] for stimulus in split) for split in splits])


class KeyMaker:
    """Works out keys. `trials_of` gives the trials of the dataset with an id.

    A study repeats the same selections and subjects thousands of times, so it remembers each.
    """

    def __init__(self, trials_of: Callable[[str], Trials]) -> None:
        self._trials_of = trials_of
        # By identity. Each entry holds its selection, so that no other can take its address.
        self._selections: dict[int, tuple[Selection, dict[str, Any]]] = {}
        self._images: dict[tuple[str, str, bool], str] = {}

    def dump(self, selection: Selection) -> dict[str, Any]:
        """The selection as JSON's types."""
        if id(selection) not in self._selections:
            self._selections[id(selection)] = selection, selection.model_dump()
        return self._selections[id(selection)][1]

    def _images_key(self, dataset: str, selection: Selection, on_extra_images: bool) -> str:
        split = "" if on_extra_images else selection.model_dump_json(exclude={"regions"})
        case = dataset, split, on_extra_images
        if case not in self._images:
            self._images[case] = images_key(self._trials_of(dataset), selection, on_extra_images)
        return self._images[case]

    def key(
        self,
        plan: Plan,
        options: Mapping[str, Any],
        inputs: Mapping[str, Sequence[InputKey]],
        made_datasets: Sequence[str],
    ) -> str:
        """A hash of the step's kind, version, options, seed, selection and inputs.

        `options` are the plan's, dumped, and `inputs` has only the slots that are filled.
        `made_datasets` are the ids of those of its datasets whose trials can be read already.
        """
        step, selection = step_of(plan.kind), selection_of(plan)
        given: dict[str, object] = dict(inputs)
        if step.sharing and 0 < len(made_datasets) == len(inputs["dataset"]):
            on_extra_images = step.sharing.uses_extra_images(options, inputs)
            given["dataset"] = sorted(
                {self._images_key(dataset, selection, on_extra_images) for dataset in made_datasets}
            )
        else:
            given["selection"] = self.dump(selection)
        return digest([plan.kind, step.version, options, plan.seed, given])
