"""The category decoder: a bidirectional LSTM that reads the visual areas as a sequence."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxelsight.schemas.options import CategoryOptions
from voxelsight.schemas.steps import Monitor
from voxelsight_models.training.compute import Compute
from voxelsight_models.training.loop import Curves, train
from voxelsight_models.training.optimiser_step import Training


class CategoryDecoder(nn.Module):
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
) -> tuple[CategoryDecoder, Curves]:
    """On scaled responses (trials, voxels) and their categories' numbers (trials,)."""
    torch.manual_seed(seed)
    model = CategoryDecoder(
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
    return model, train(
        training, Compute(torch.device("cpu")), monitor, seed
    )  # too small for a GPU
