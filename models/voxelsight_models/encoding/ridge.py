"""Per-voxel ridge regression on frozen features, seen through receptive-field windows."""

from collections.abc import Callable, Iterator
from itertools import product

import torch
from torch import Tensor

from voxelsight.schemas.steps import Monitor
from voxelsight_models.encoding.features import CELLS
from voxelsight_models.regression import RidgePath
from voxelsight_models.training.compute import BATCH_HALVINGS

FOLDS = 5
VOXELS = 4096  # that are fitted at once
FEWEST_AXES, MOST_AXES = 256, 1024  # of a window; between them, one for every four stimuli
MAX_COLUMNS = 2048  # that a window's axes are found from, once there are more stimuli than this
ENOUGH_HELD_OUT = 2000  # stimuli; further folds would not measure the errors much better
# Windows across the picture, then their radius and the smoothing within them, in picture widths.
WINDOWS = ((1, 0.5, 0.14), (3, 0.2, 0.12), (4, 0.1, 0.06))
TEMPERATURE = 2.0  # softens the evidence, which is overconfident when the model is wrong
Projection = Callable[[Tensor], Tensor]  # a linear map, from (rows, voxels) to (rows, components)


def windows(device: torch.device) -> Iterator[Tensor]:
    """For each window, the spatial patterns (cells, modes) that a voxel's weights are made of."""
    axis = (torch.arange(CELLS, device=device) + 0.5) / CELLS - 0.5
    cells = torch.cartesian_prod(axis, axis)
    for count, radius, smoothing in WINDOWS:
        nearness = (-torch.cdist(cells, cells).square() / (2 * smoothing**2)).exp()
        centres = torch.linspace(-1, 1, count + 2)[1:-1] * 0.14 * count
        for centre in product(centres.tolist(), repeat=2):
            envelope = (-(cells - cells.new_tensor(centre)).square().sum(1) / (4 * radius**2)).exp()
            values, vectors = torch.linalg.eigh(envelope[:, None] * nearness * envelope)
            kept = values > 0.02 * values.max()
            yield vectors[:, kept] * values[kept].sqrt()


def _share(evidence: Tensor, total: Tensor) -> Tensor:
    """(voxels,): a window's weight, where `total` is the log sum of the softened evidence."""
    share = (evidence / TEMPERATURE - total).exp()
    return share.masked_fill_(share < 1e-12, 0)  # denormal numbers are slow


class Average:
    """For each voxel, a running mean over windows, weighted by their evidence."""

    def __init__(self, rows: int, like: Tensor) -> None:
        self.mean = like.new_zeros(rows, like.shape[1])
        self.evidence = like.new_full(like.shape[1:], -torch.inf)

    def make_room(self, evidence: Tensor) -> Tensor:
        """Scale the mean down, and return the share with which to add the new window's value."""
        self.evidence = torch.logaddexp(self.evidence, evidence / TEMPERATURE)
        share = _share(evidence, self.evidence)
        self.mean.mul_(1 - share)
        return share


def _held_out(stimuli: int, device: torch.device) -> list[Tensor]:
    """Which stimuli each fold holds out. They are consecutive, so that they follow the runs."""
    fold = torch.arange(stimuli, device=device) * FOLDS // stimuli
    return [fold == number for number in fold[:ENOUGH_HELD_OUT].unique()]


def _strongest(seen: Tensor) -> Tensor | slice:
    """The columns to decompose, since the cost of that is cubic."""
    if min(seen.shape) <= MAX_COLUMNS:
        return slice(None)
    return seen.var(0).topk(MAX_COLUMNS).indices


class Window:
    """The stimuli through one window, as scores on its principal axes.

    Ridge shrinks the weaker axes away in any case. The axes depend on the images alone, so every
    fold can use them.
    """

    def __init__(self, maps: Tensor, modes: Tensor) -> None:
        """Of centred features (stimuli, cells, channels), and the window's (cells, modes)."""
        seen = (modes.T @ maps).flatten(1)
        self.modes, self.width, self.columns = modes, seen.shape[1], _strongest(seen)
        seen = seen[:, self.columns]
        count = min(max(FEWEST_AXES, len(maps) // 4), MOST_AXES)
        self.axes = RidgePath(seen).leading_axes(count)  # (columns, axes)
        self.scores = seen @ self.axes  # (stimuli, axes)

    def spread(self, weights: Tensor) -> Tensor:
        """(cells * channels, targets), of weights (axes, targets)."""
        by_mode = weights.new_zeros(self.width, weights.shape[1])
        by_mode[self.columns] = self.axes @ weights
        return (self.modes @ by_mode.view(self.modes.shape[1], -1)).view(-1, weights.shape[1])


class Fold:
    """Each window's ridge path over the stimuli `fitted`, for predicting those `predicted`."""

    def __init__(self, windows: list[Window], fitted: Tensor, predicted: Tensor) -> None:
        self.fitted = fitted
        scores = (window.scores[fitted] for window in windows)
        self.paths = [RidgePath(own - own.mean(0)) for own in scores]
        self.new_scores = [window.scores[predicted] for window in windows]

    def predict(self, responses: Tensor) -> Average:
        """Centred predictions, from the responses (stimuli, voxels) to the fitted stimuli alone."""
        targets = responses[self.fitted]
        targets -= targets.mean(0)
        average = Average(len(self.new_scores[0]), targets)
        for path, scores in zip(self.paths, self.new_scores, strict=True):
            coefficients, evidence = path.solve_each(targets)
            average.mean.addcmul_(path.predict(scores, coefficients), average.make_room(evidence))
        return average


class WindowedRidge:
    """For each voxel, every window's ridge fit, averaged by its evidence.

    `fitted` (stimuli, voxels) holds its predictions. `held_out` holds, for all stimuli or the first
    of very many, those of fits that chose their windows and penalties without that stimulus. Both
    are on the host, and lack only a bias for each voxel.
    """

    def __init__(self, features: Tensor, responses: Tensor, monitor: Monitor) -> None:
        """Fit features (stimuli, cells * channels) to responses (stimuli, voxels) on the host."""
        self.responses, self.device = responses, features.device
        maps = (features - features.mean(0)).unflatten(1, (CELLS**2, -1))
        patterns = list(windows(self.device))
        self.windows: list[Window] = []
        for modes in patterns:
            monitor.progress(len(self.windows) / len(patterns) / 2, "fitting the encoder")
            self.windows.append(Window(maps, modes))
        every = torch.arange(len(features), device=self.device)
        self.whole = Fold(self.windows, every, every)
        folds = [Fold(self.windows, ~held, held) for held in _held_out(len(every), self.device)]

        self.fitted, self.evidence = torch.empty_like(responses), torch.empty(responses.shape[1])
        tested = sum(len(fold.new_scores[0]) for fold in folds)
        self.held_out = torch.empty(tested, responses.shape[1])
        for voxels in self._blocks(torch.arange(responses.shape[1])):
            monitor.progress(0.5 + int(voxels[0]) / responses.shape[1] / 2, "fitting the encoder")
            block = responses[:, voxels].to(self.device)
            whole = self.whole.predict(block)
            self.fitted[:, voxels], self.evidence[voxels] = whole.mean.cpu(), whole.evidence.cpu()
            self.held_out[:, voxels] = torch.cat([fold.predict(block).mean for fold in folds]).cpu()

    @staticmethod
    def _blocks(voxels: Tensor) -> tuple[Tensor, ...]:
        return voxels.split(VOXELS >> BATCH_HALVINGS)

    def weights(self, voxels: Tensor, project: Projection) -> Tensor:
        """(cells * channels, components): the weights of those `voxels`, after `project`.

        They apply to centred features. Each window's are projected while they are still on its few
        axes, since those of every voxel on every feature would take 64 KiB a voxel.
        """
        mean = self.responses.mean(0)
        blocks = [
            (self.responses[:, own] - mean[own], self.evidence[own]) for own in self._blocks(voxels)
        ]
        total = torch.zeros(())
        for window, path in zip(self.windows, self.whole.paths, strict=True):
            on_axes = []
            for responses, all_evidence in blocks:
                coefficients, evidence = path.solve_each(responses.to(self.device))
                share = _share(evidence, all_evidence.to(self.device))
                on_axes.append(path.weights(coefficients * share).cpu())
            projected = project(torch.cat(on_axes, 1)).to(self.device)
            total = total + window.spread(projected).cpu()
        return total
