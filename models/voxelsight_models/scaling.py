"""The scaling that a model keeps, which puts any trial in the units of its training."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel, PrivateAttr
from torch import Tensor

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.selection import IMAGINED, NO_IMAGE
from voxelsight_data.dataset import Array, Dataset, pixel_hash
from voxelsight_models.sessions.corrections import (
    MAX_TRIALS,
    Sessions,
    can_fit,
    fit_sessions,
    rows_by_session,
)
from voxelsight_models.sessions.zscores import zscores

FILE = "scaling.json"
SESSIONS_FILE = "sessions.safetensors"


class KnownSession(BaseModel):
    """A session of the training trials. One of them identifies the very file that they came in."""

    label: str
    row: int
    digest: str  # of that row's responses


def _read(dataset: Dataset, rows: Sequence[int], columns: Array) -> Array:
    return np.asarray(dataset.responses[np.ix_(np.array(rows), columns)])


def _labels(dataset: Dataset, rows: Sequence[int]) -> list[str]:
    """Each row's session, or "" for none."""
    labels = dataset.trials.session
    return [labels[row] if labels else "" for row in rows]


def _varying(values: Array, sessions: Sequence[list[int]]) -> Array:
    """Which voxels of (trials, voxels) vary within at least one of the sessions' rows."""
    varying = np.zeros(values.shape[1], bool)
    for first, *others in sessions:
        for row in others:
            varying |= values[row] != values[first]
    if not varying.any():
        raise InputError("Every selected voxel is constant in the training trials.")
    return varying


class Scaling(BaseModel):
    """The voxels that a model expects, its sessions, and each voxel's corrected mean and spread."""

    space: str
    ids: list[int]
    session_scaled: bool  # trained on a dataset that holds z-scores within sessions
    mean: list[float]
    std: list[float]
    trained_on: list[str]  # pixel hashes of the training and validation stimuli
    sessions: list[KnownSession] = []  # none if the training trials had no labels
    _corrections: Sessions | None = PrivateAttr(None)

    @classmethod
    def fit(
        cls, dataset: Dataset, rows: Sequence[int], columns: Array, trained_on: list[str]
    ) -> "Scaling":
        """From the training trials `rows`, for those of the voxels `columns` that vary in them."""
        values, places_of = _read(dataset, rows, columns), rows_by_session(_labels(dataset, rows))
        sessions = list(places_of.values())
        learns = can_fit(sessions) and not dataset.voxels.session_scaled
        varying = _varying(values, sessions if learns else [list(range(len(rows)))])
        values = values if varying.all() else values.compress(varying, 1)
        known = [
            KnownSession(label=label, row=rows[first], digest=pixel_hash(values[first]))
            for label, (first, *_) in places_of.items()
            if label and learns
        ]
        responses = torch.from_numpy(values)
        corrections = fit_sessions(responses, sessions, dataset, rows) if learns else None
        if corrections and len(sessions) > 1:
            corrections.correct_known(responses, sessions)
        scaling = cls(
            space=dataset.voxels.space,
            ids=np.array(dataset.voxels.ids)[columns[varying]].tolist(),
            session_scaled=dataset.voxels.session_scaled,
            mean=values.mean(0, dtype=np.float64).tolist(),
            std=responses.std(0, correction=0).tolist(),
            trained_on=trained_on,
            sessions=known,
        )
        scaling._corrections = corrections
        return scaling

    def __eq__(self, other: object) -> bool:
        """Whether both come from the same trials and voxels. Machines round differently."""
        if not isinstance(other, Scaling):
            return NotImplemented
        exact = ("space", "ids", "session_scaled", "trained_on", "sessions")
        if any(getattr(self, name) != getattr(other, name) for name in exact):
            return False
        gaps = np.abs(np.subtract([self.mean, self.std], [other.mean, other.std]))
        return bool((gaps <= 1e-3 * np.array(self.std)).all())

    def save(self, folder: Path) -> None:
        """Into a model's folder."""
        (folder / FILE).write_text(self.model_dump_json(), encoding="utf-8")
        if self._corrections:
            self._corrections.save(folder / SESSIONS_FILE)

    @staticmethod
    def is_in(folder: Path) -> bool:
        """Whether the model in `folder` has a scaling of its own."""
        return (folder / FILE).exists()

    @classmethod
    def load(cls, folder: Path) -> "Scaling":
        """From a model's folder."""
        scaling = cls.model_validate_json((folder / FILE).read_bytes())
        if (folder / SESSIONS_FILE).exists():
            scaling._corrections = Sessions.load(folder / SESSIONS_FILE)
        return scaling

    def columns(self, dataset: Dataset) -> Array:
        """Where the model's voxels are in `dataset`."""
        voxels = dataset.voxels
        if voxels.space != self.space:
            raise InputError(
                f"The model's voxels come from {self.space}, but these come from {voxels.space}.\n"
                "Give the trials in the form that the model was trained on, with the same mask."
            )
        column = {voxel: place for place, voxel in enumerate(voxels.ids)}
        if missing := sum(voxel not in column for voxel in self.ids):
            raise InputError(
                f"These trials lack {missing:,} of the model's {len(self.ids):,} voxels: they are "
                "outside the mask, or hold NaN.\nUse the mask that the model was trained with."
            )
        return np.array([column[voxel] for voxel in self.ids])

    def apply(self, dataset: Dataset, rows: Sequence[int]) -> Tensor:
        """Scaled responses (rows, voxels)."""
        columns = self.columns(dataset)
        read = zscores if self.session_scaled and not dataset.voxels.session_scaled else _read
        values = torch.from_numpy(read(dataset, rows, columns))
        if dataset.voxels.session_scaled and not self.session_scaled:
            return values  # they are z-scores already, and the model's means are in raw units
        if self._corrections and (self.sessions or dataset.trials.session):
            for places in rows_by_session(_labels(dataset, rows)).values():
                asked = [rows[place] for place in places]
                values[places] = self._corrected(values[places], dataset, asked, columns)
        return values.sub_(torch.tensor(self.mean)).div_(torch.tensor(self.std))

    def invert(self, scaled: Array) -> Array:
        """Scaled responses (trials, voxels) in the units of training, before sessions' offsets.

        Voxels that came as a matrix's columns go back to them, with NaN in any that were left out.
        Those of a brain image stay in the order of `ids`.
        """
        values = scaled * np.array(self.std, np.float32) + np.array(self.mean, np.float32)
        if not (matrix := re.fullmatch(r"([\d,]+) columns", self.space)):
            return values
        whole = np.full((len(values), int(matrix[1].replace(",", ""))), np.nan, np.float32)
        whole[:, self.ids] = values
        return whole

    def _corrected(
        self, responses: Tensor, dataset: Dataset, rows: list[int], columns: Array
    ) -> Tensor:
        """The `responses` (rows, voxels) of trials that share a label, without their offset."""
        assert self._corrections
        (label,), known = _labels(dataset, rows[:1]), None
        for index, session in enumerate(self.sessions):
            if session.label == label:
                known = index
                if session.row < len(dataset.responses) and session.digest == pixel_hash(
                    _read(dataset, [session.row], columns)
                ):
                    return self._corrections.known(index)(responses)
        evidence = torch.from_numpy(_read(dataset, self._evidence(dataset, rows), columns))
        if not label:
            return self._corrections.correct_unlabelled(responses, evidence)
        return self._corrections.correct(responses, evidence, known)

    def _evidence(self, dataset: Dataset, rows: list[int]) -> list[int]:
        """The trials from which the session of `rows` is estimated: all of it, as a rule."""
        trials, trained_on = dataset.trials, set(self.trained_on)
        shown = {trials.stimulus[row] for row in rows}
        # Validation trials must not be scaled by test trials of their session.
        if NO_IMAGE in shown or not trained_on.issuperset(trials.hashes[s] for s in shown):
            every = rows_by_session(_labels(dataset, range(len(trials.stimulus))))
            rows = every[_labels(dataset, rows)[0]]
        if conditions := trials.condition:  # imagery's weaker responses are no offset
            rows = [row for row in rows if conditions[row] != IMAGINED] or rows
        return rows[:: 1 + (len(rows) - 1) // MAX_TRIALS]
