"""Fitting the category decoder, as a step."""

import json
from collections import Counter
from pathlib import Path

import torch
from torch import Tensor

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.groups import GROUPS
from voxelsight.schemas.options import CategoryOptions
from voxelsight.schemas.steps import StepContext, Summary
from voxelsight_data.dataset import Dataset
from voxelsight_models.methods.bvrm.categories import CategoryDecoder, fit_categories
from voxelsight_models.pretrained.backbones import resnet
from voxelsight_models.report.wording import Description, unlike_the_paper
from voxelsight_models.steps.inputs import training_data_of
from voxelsight_models.storage import load_facts, load_tensors, save_model
from voxelsight_models.training.compute import best_compute


def trial_labels(dataset: Dataset, rows: list[int], options: CategoryOptions) -> list[str]:
    """Each trial's category, or "" if it has none."""
    trials = dataset.trials
    if options.source != "classifier":
        return [trials.category[row] if trials.category else "" for row in rows]
    groups, compute = options.classes or GROUPS, best_compute()
    stimuli = sorted({trials.stimulus[row] for row in rows if trials.stimulus[row] >= 0})
    if not stimuli:
        return [""] * len(rows)
    probability = compute.map(
        resnet(options.classifier, compute).classify, dataset.images[stimuli], 224
    )
    best = torch.stack([probability[:, classes].sum(1) for classes in groups.values()]).argmax(0)
    labels = {
        stimulus: list(groups)[group]
        for stimulus, group in zip(stimuli, best.tolist(), strict=True)
    }
    return [labels.get(trials.stimulus[row], "") for row in rows]


def fit(context: StepContext[CategoryOptions]) -> Summary:
    subject = training_data_of(context)
    labels = trial_labels(subject.dataset, subject.rows, context.options)
    names = sorted(set(labels) - {""})
    if len(names) < 2:
        raise InputError(
            "Decoding categories needs at least two among the training trials.\n"
            "Add a `category` column, or set categories.source=none."
        )
    numbers = torch.tensor([names.index(label) if label else -1 for label in labels])
    regions = list((subject.areas or subject.rois).values())
    model, curves = fit_categories(
        subject.both.responses[numbers >= 0],
        numbers[numbers >= 0],
        regions,
        context.options,
        context.monitor,
        context.seed,
    )
    save_model(context.out, model.state_dict(), options=context.options.model_dump(), names=names)
    trials = subject.dataset.trials
    by_stimulus = {
        trials.names[trials.stimulus[row]]: label
        for row, label in zip(subject.rows, labels, strict=True)
    }
    (context.out / "labels.json").write_text(json.dumps(by_stimulus, indent=0))
    return subject.save(context.out) | {
        "majority": Counter(filter(None, labels)).most_common(1)[0][0],
        "categories": names,
        "curves": curves,
    }


def decode_categories(folder: Path, responses: Tensor) -> list[str]:
    facts, tensors = load_facts(folder), load_tensors(folder)
    model = CategoryDecoder(
        tensors["voxels"], len(facts["names"]), CategoryOptions(**facts["options"])
    )
    model.load_state_dict(tensors)
    return [facts["names"][number] for number in model.eval()(responses).argmax(1).tolist()]


def describe(options: CategoryOptions, summary: Summary) -> Description:
    labelled = ", model-labelled by an ImageNet classifier," * (options.source == "classifier")
    return Description(
        f"A bidirectional LSTM decoded {len(summary['categories'])} categories{labelled} from up "
        f"to {options.voxels} voxels of each region.",
        [
            *unlike_the_paper("categories", options, "classes", "classifier"),
            "The map from categories to ImageNet classes is not the paper's, which is not "
            "public. Voxels are chosen by their variance between categories.",
        ],
    )
