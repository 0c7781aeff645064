"""What a model knows of its training sessions, and how it corrects any session with that."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from voxelsight_data.dataset import Array, Dataset
from voxelsight_models.sessions.estimation import estimate_gain, estimate_offset
from voxelsight_models.sessions.traits import traits_of
from voxelsight_models.sessions.variation import Variation, fit_variation

MAX_TRIALS = 2000  # that any estimate looks at
MIN_FREEDOM = 8  # trials beyond the first of each session, without which nothing is learned
# Trials are plainly from another day if, after a known session's correction, they still have
ANOTHER_OFFSET = 0.2  # this mean square offset, beyond what so few trials may have by chance,
ANOTHER_GAIN = 2.5  # or this gain or its inverse, which is more than averaging repeats brings.


def rows_by_session(labels: Sequence[str]) -> dict[str, list[int]]:
    """The places of each label, in the order in which the labels first appear."""
    rows: dict[str, list[int]] = {}
    for row, label in enumerate(labels):
        rows.setdefault(label, []).append(row)
    return rows


@dataclass(frozen=True)
class Correction:
    """One session's offset and gain, each (voxels,), in the units of its responses."""

    offset: Tensor
    gain: Tensor

    def __call__(self, responses: Tensor) -> Tensor:
        return (responses - self.offset) / self.gain


@dataclass(frozen=True)
class Sessions:
    """The typical training session, and the correction that takes each known one to it."""

    centre: Tensor  # (voxels,)
    unit: Tensor  # (voxels,), the standard deviation within sessions
    variation: Variation
    offsets: Tensor  # (known sessions, voxels)
    gains: Tensor  # (known sessions, voxels)

    def known(self, index: int | Tensor) -> Correction:
        """The correction of one of the training trials' sessions."""
        return Correction(self.offsets[index], self.gains[index])

    def correct_known(self, responses: Tensor, sessions: Sequence[list[int]]) -> None:
        """Correct in place the trials that these sessions were fitted to."""
        for index, rows in enumerate(sessions):
            responses[rows] = self.known(index)(responses[rows])

    def estimate(self, responses: Tensor) -> Correction:
        """The correction for all of one session's trials (trials, voxels)."""
        mean = responses.mean(0)
        gain = estimate_gain((responses - mean) / self.unit, self.variation)
        shift = (mean - self.centre) / (gain * self.unit)
        offset = estimate_offset(shift, len(responses), self.variation) * gain * self.unit
        return Correction(offset + (1 - gain) * self.centre, gain)

    def is_another_day(self, corrected: Tensor) -> bool:
        """Whether trials (trials, voxels) plainly need more than the correction that they got."""
        further, mean = self.estimate(corrected), corrected.mean(0)
        moved = ((further(mean) - mean) / self.unit).square().mean()
        gain = further.gain.log().square().mean().sqrt().exp()
        return bool(moved > ANOTHER_OFFSET + 3 / len(corrected) or gain > ANOTHER_GAIN)

    def nearest(self, responses: Tensor) -> Tensor:
        """For each of (trials, voxels), the known session under which it is likeliest."""
        costs = []
        for index, gain in enumerate(self.gains):
            standard = (self.known(index)(responses) - self.centre) / self.unit
            coordinates, remainder = self.variation.split(standard)
            misfit = (coordinates.square() / self.variation.variances).sum(1)
            misfit += remainder.square().sum(1) / self.variation.rest
            costs.append(misfit / 2 + gain.log().sum())
        return torch.stack(costs).argmin(0)

    def correct(self, responses: Tensor, session: Tensor, known: int | None) -> Tensor:
        """Some trials (trials, voxels) of the `session` (trials, voxels), corrected.

        `known` is the training session that its label names, if any. That one's correction stands
        unless the trials are plainly from another day.
        """
        if known is not None and not self.is_another_day(self.known(known)(session)):
            return self.known(known)(responses)
        likeliest = self.known(int(self.nearest(session).mode().values))
        if not self.is_another_day(likeliest(session)):  # perhaps that one, under another name
            responses, session = likeliest(responses), likeliest(session)
        return self.estimate(session)(responses)

    def correct_unlabelled(self, responses: Tensor, every: Tensor) -> Tensor:
        """Some of `every` (trials, voxels): each of its likeliest session, or all of a new one."""
        if self.is_another_day(self.known(self.nearest(every))(every)):
            return self.estimate(every)(responses)
        return self.known(self.nearest(responses))(responses)

    def save(self, path: Path) -> None:
        """As one safetensors file."""
        tensors = vars(self) | vars(self.variation)
        del tensors["variation"]
        save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, path)

    @classmethod
    def load(cls, path: Path) -> "Sessions":
        """What `save` wrote."""
        found = {name: tensor.clone() for name, tensor in load_file(path).items()}  # off the file
        variation = Variation(**{field.name: found[field.name] for field in fields(Variation)})
        return cls(found["centre"], found["unit"], variation, found["offsets"], found["gains"])


def _unit(responses: Tensor, means: Tensor, session: Tensor) -> Tensor:
    """Each voxel's standard deviation (voxels,) about its sessions' means; 1 where it has none."""
    squares = torch.zeros(responses.shape[1])
    for piece, own in zip(responses.split(256), session.split(256), strict=True):
        squares += (piece - means[own]).square().sum(0)
    unit = (squares / (len(responses) - len(means))).sqrt()
    return unit.where(unit > 1e-6 * means.abs().amax(0), 1.0)


def can_fit(sessions: Sequence[list[int]]) -> bool:
    """Whether sessions with these rows show how trials vary within them."""
    return sum(len(rows) - 1 for rows in sessions) >= MIN_FREEDOM


def fit_sessions(
    responses: Tensor, sessions: Sequence[list[int]], dataset: Dataset, rows: Sequence[int]
) -> Sessions:
    """From the `responses` (rows, voxels) of a dataset's `rows`, and each session's places."""
    session = torch.empty(len(responses), dtype=torch.long)
    for index, places in enumerate(sessions):
        session[places] = index
    counts = session.bincount().float()
    sums = torch.zeros(len(sessions), responses.shape[1], dtype=torch.float64)
    for piece, own in zip(responses.split(256), session.split(256), strict=True):
        sums.index_add_(0, own, piece.double())
    means = (sums / counts[:, None]).float()
    unit, centre = _unit(responses, means, session), counts @ means / counts.sum()

    order = torch.randperm(len(responses), generator=torch.Generator().manual_seed(0))
    sample = order[counts[session[order]] > 1][:MAX_TRIALS]
    own = session[sample]
    # A trial is nearer to a mean that it is part of.
    deviations = (responses[sample] - means[own]) * (counts / (counts - 1)).sqrt()[own, None] / unit
    # A constant, a share of each voxel's spread, or a share of its baseline.
    levels = torch.stack([1 / unit, torch.ones_like(unit), centre / unit])
    traits = traits_of(dataset, np.array(rows)[sample.numpy()])
    for index in own.unique():
        traits[own == index] -= traits[own == index].mean(0)
    variation = fit_variation(deviations, traits, levels)
    plain = Sessions(centre, unit, variation, torch.zeros_like(means), torch.ones_like(means))
    if len(sessions) == 1:
        return plain
    corrections = [plain.estimate(responses[places]) for places in sessions]
    return replace(
        plain,
        offsets=torch.stack([correction.offset for correction in corrections]),
        gains=torch.stack([correction.gain for correction in corrections]),
    )


def without_offsets(dataset: Dataset, rows: Sequence[int]) -> Array:
    """Responses (rows, voxels) with their sessions made alike, for figures that need no model."""
    values = dataset.responses[np.array(rows)]
    labels = None if dataset.voxels.session_scaled else dataset.trials.session
    sessions = list(rows_by_session([labels[row] for row in rows]).values()) if labels else []
    if len(sessions) > 1 and can_fit(sessions):
        responses = torch.from_numpy(values)
        fit_sessions(responses, sessions, dataset, rows).correct_known(responses, sessions)
    return values
