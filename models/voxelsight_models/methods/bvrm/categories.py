"""The category decoder: a bidirectional LSTM that reads the visual areas as a sequence."""

import json
from collections import Counter
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.groups import GROUPS
from voxelsight.schemas.options import CategoryOptions
from voxelsight.schemas.selection import NO_IMAGE
from voxelsight.schemas.steps import Monitor
from voxelsight.schemas.summaries.models import CategorySummary
from voxelsight_data.dataset import Dataset
from voxelsight_models.model import Model
from voxelsight_models.pretrained.backbones import resnet
from voxelsight_models.reconstruction import Details, TestTrials
from voxelsight_models.report.wording import Description, unlike_the_paper
from voxelsight_models.storage import load_tensors, save_model
from voxelsight_models.training.compute import Compute
from voxelsight_models.training.loop import Curves, train
from voxelsight_models.training.optimiser_step import Training
from voxelsight_models.training_data import TrainingData

LABELS = "labels.json"


class CategoryLstm(nn.Module):
    """Reads the chosen voxels of each region in turn, forwards and backwards."""

    voxels: Tensor

    def __init__(self, voxels: Tensor, categories: int, options: CategoryOptions) -> None:
        """`voxels` is (regions, chosen): columns of the responses, or -1 past a region's end."""
        super().__init__()
        self.register_buffer("voxels", voxels)
        self.lstm = nn.LSTM(voxels.shape[1], options.hidden, batch_first=True, bidirectional=True)
        self.classify = nn.Sequential(
            nn.Dropout(options.dropout), nn.Linear(2 * options.hidden, categories)
        )

    def forward(self, responses: Tensor) -> Tensor:
        """Logits (trials, categories)."""
        _, (ends, _) = self.lstm(responses[:, self.voxels] * (self.voxels >= 0))
        logits: Tensor = self.classify(torch.cat([*ends], 1))
        return logits


def select_voxels(
    responses: Tensor, labels: Tensor, regions: list[list[int]], count: int
) -> Tensor:
    """Each region's `count` voxels whose variance the categories explain best."""
    centred, members = responses - responses.mean(0), F.one_hot(labels).float()
    between = ((members.T @ centred).square() / members.sum(0).clamp_min(1)[:, None]).sum(0)
    explained = between / centred.square().sum(0).clamp_min(1e-12)
    best = [
        torch.tensor(r)[explained[r].argsort(descending=True, stable=True)[:count]] for r in regions
    ]
    return nn.utils.rnn.pad_sequence(best, batch_first=True, padding_value=-1)


def fit_categories(
    responses: Tensor,
    labels: Tensor,
    regions: list[list[int]],
    options: CategoryOptions,
    monitor: Monitor,
    seed: int,
) -> tuple[CategoryLstm, Curves]:
    """On scaled responses (trials, voxels) and their categories' numbers (trials,)."""
    torch.manual_seed(seed)
    model = CategoryLstm(
        select_voxels(responses, labels, regions, options.voxels), int(labels.max()) + 1, options
    )
    training = Training(
        "category decoder",
        model,
        lambda batch, truth: {"loss": F.cross_entropy(model(batch), truth)},
        [responses, labels],
        options,
        weight_decay=0.1,
    )
    on_cpu = Compute(torch.device("cpu"))  # it is too small for a GPU
    return model, train(training, on_cpu, monitor, seed)


class CategoryDecoder(Model[CategoryOptions, CategorySummary]):
    """From a response to the category of what was seen."""

    kind = "fit-categories"
    network: CategoryLstm
    labels: dict[str, str]  # each training stimulus's category, kept so that users can correct it

    def learn(self, data: TrainingData, monitor: Monitor) -> CategorySummary:
        fitted, dataset = self.adopt(data), data.pool.dataset
        labels = self.true_categories(dataset, data.trials)
        names = sorted(set(labels) - {""})
        if len(names) < 2:
            raise InputError(
                "Decoding categories needs at least two among the training trials.\n"
                "Add a `category` column, or set categories.source=none."
            )
        numbers = torch.tensor([names.index(label) if label else -1 for label in labels])
        labelled, regions = numbers >= 0, list((data.areas or data.rois).values())
        responses = data.pairs.responses[labelled]
        self.network, curves = fit_categories(
            responses, numbers[labelled], regions, self.options, monitor, self.seed
        )
        shown = [dataset.trials.names[stimulus] for stimulus in data.pairs.stimuli]
        self.labels = dict(zip(shown, labels, strict=True))
        majority, _ = Counter(filter(None, labels)).most_common(1)[0]
        return CategorySummary(**dict(fitted), majority=majority, categories=names, curves=curves)

    def decode(self, responses: Tensor) -> list[str]:
        """The likeliest category for each of the scaled responses (trials, voxels)."""
        numbers = self.network(responses).argmax(1).tolist()
        return [self.summary.categories[number] for number in numbers]

    def true_categories(self, dataset: Dataset, trials: list[int]) -> list[str]:
        """Each trial's category, or "" for none: the user's, or an ImageNet classifier's."""
        if self.options.source != "classifier":
            given = dataset.trials.category
            return [given[trial] if given else "" for trial in trials]
        shown = [dataset.trials.stimulus[trial] for trial in trials]
        if not (stimuli := sorted(set(shown) - {NO_IMAGE})):
            return [""] * len(trials)
        groups = self.options.classes or GROUPS
        classify = resnet(self.options.classifier, self.compute).classify
        by_class = self.compute.map(classify, dataset.images[stimuli], 224)  # (stimuli, 1000)
        by_group = torch.stack([by_class[:, classes].sum(1) for classes in groups.values()])
        best = [list(groups)[group] for group in by_group.argmax(0).tolist()]
        labels = dict(zip(stimuli, best, strict=True))
        return [labels.get(stimulus, "") for stimulus in shown]

    def diagnose(self, test: TestTrials) -> Details:
        return {"category": [*self.true_categories(test.dataset, test.first_trials)]}

    def write(self, folder: Path) -> None:
        options, names = self.options.model_dump(), self.summary.categories
        save_model(folder, self.network.state_dict(), options=options, names=names)
        (folder / LABELS).write_text(json.dumps(self.labels, indent=0))

    def read(self, folder: Path) -> None:
        tensors = load_tensors(folder)
        self.network = CategoryLstm(tensors["voxels"], len(self.summary.categories), self.options)
        self.network.eval().load_state_dict(tensors)
        self.labels = json.loads((folder / LABELS).read_bytes())

    @staticmethod
    def describe(options: CategoryOptions, summary: CategorySummary) -> Description:
        categories = f"{len(summary.categories)} categories"
        if options.source == "classifier":
            categories += ", model-labelled by an ImageNet classifier,"
        return Description(
            f"A bidirectional LSTM decoded {categories} from up to {options.voxels} voxels of "
            "each region.",
            [
                *unlike_the_paper("categories", options, "classes", "classifier"),
                "The map from categories to ImageNet classes is not the paper's, which is not "
                "public. Voxels are chosen by their variance between categories.",
            ],
        )
