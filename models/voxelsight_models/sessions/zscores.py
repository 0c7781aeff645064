"""Z-scores within sessions, which is what models whose `session_scaled` is true were trained on."""

from collections.abc import Sequence

import numpy as np

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.selection import NO_IMAGE
from voxelsight_data.dataset import Array, Dataset
from voxelsight_models.sessions.corrections import rows_by_session

MIN_IMAGES = 5  # z-scoring the repeats of one image would leave nothing of it


def zscores(dataset: Dataset, rows: Sequence[int], columns: Array) -> Array:
    """Responses (rows, columns), each voxel z-scored over all the trials of its session."""
    labels = dataset.trials.session
    if labels is None:
        raise InputError(
            "The model was trained on responses z-scored within sessions, but these trials "
            "name no session.\nAdd a session column, and give each session's trials together."
        )
    values, sessions = dataset.responses[np.ix_(np.array(rows), columns)], rows_by_session(labels)
    for label, places in rows_by_session([labels[row] for row in rows]).items():
        shown = [dataset.trials.stimulus[row] for row in sessions[label]]
        if (images := len(set(shown) - {NO_IMAGE}) + shown.count(NO_IMAGE)) < MIN_IMAGES:
            raise InputError(
                f"Session {label!r} shows only {images} different images, too few for a model "
                "that was trained on z-scores.\nGive all of the session's trials, or import the "
                "training data and train again: a new model takes single trials."
            )
        session = dataset.responses[np.ix_(np.array(sessions[label]), columns)].astype(np.float64)
        mean, spread = session.mean(0), session.std(0)
        spread[spread <= 1e-6 * np.abs(mean)] = np.inf  # constant within this session
        values[places] = (values[places] - mean) / spread
    return values
