"""Importing responses that we estimated from runs. Their file's header tells how that went."""

import base64

import numpy as np
from pydantic import Base64Bytes, BaseModel, ValidationError

from voxelsight.schemas.data_options import ImportOptions
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.selection import NO_IMAGE
from voxelsight.schemas.summaries.quality import Reliability, ResponseQuality, Spread
from voxelsight_data.dataset import Array, Dataset
from voxelsight_data.io.recording import Recording
from voxelsight_data.prepare.account import Account

TRIALS_FILE = "trials.tsv"
LARGEST_REGION = 20_000  # voxels. A larger mask is taken for the brain's
FEWEST_REPEATED, MOST_REPEATED = 10, 1000  # stimuli, for the reliability


class EstimateRecord(BaseModel):
    """What a file of betas carries, so that it imports as its runs would have."""

    space: str
    trials: int
    estimated: Base64Bytes  # a bit for each cell: those in the mask
    kept: Base64Bytes  # likewise: those to decode from
    quality: ResponseQuality
    simulated: bool = False
    notes: list[str]
    unused: list[str]
    warnings: list[str]


def pack_marks(marks: Array) -> bytes:
    """Booleans (cells,) as an `EstimateRecord` takes them."""
    return base64.b64encode(np.packbits(marks).tobytes())


def _unpack(marks: bytes, ids: Array) -> Array:
    return np.unpackbits(np.frombuffer(marks, np.uint8), count=ids.max() + 1)[ids].astype(bool)


def spread_of(values: Array) -> Spread | None:
    """Of the finite values, if there are any."""
    if not len(values := values[np.isfinite(values)]):
        return None
    low, median, high = np.percentile(values, [5, 50, 95]).round(4).tolist()
    return Spread(low=low, median=median, high=high)


def _records(recording: Recording, account: Account) -> list[EstimateRecord]:
    """Those that still describe the responses: a program may resample them and keep the header."""
    records = []
    for text in dict.fromkeys(account.estimate_records):
        try:
            record = EstimateRecord.model_validate_json(text)
        except ValidationError:
            record = None
        if record and record.space == recording.space:
            records.append(record)
        else:
            account.note(
                f"The header of {recording.name} no longer describes its voxels, so which of them "
                "respond is not known."
            )
            return []
    return records


def choose_voxels(
    recording: Recording, has_mask: bool, options: ImportOptions, account: Account
) -> Recording:
    """Of estimated responses, those of the regions and of the voxels that respond.

    A mask counts as a region unless it is as large as a brain. New trials keep every voxel, since
    a model picks its own. Other responses pass as they are.
    """
    if not (records := _records(recording, account)):
        return recording
    for record in records:
        account.notes += [note for note in record.notes if note not in account.notes]
        account.simulated |= record.simulated
        account.unused += record.unused
        account.warnings += record.warnings
    if len(records) == 1 and records[0].trials == recording.trials:
        account.quality = records[0].quality
    estimated = np.all([_unpack(record.estimated, recording.ids) for record in records], axis=0)
    responding = np.any([_unpack(record.kept, recording.ids) for record in records], axis=0)
    is_small_mask = has_mask and len(recording.ids) <= LARGEST_REGION
    if options.new_trials or options.keep_voxels == "all":
        wanted = estimated
    elif options.keep_voxels == "responding":
        wanted = responding
    else:
        wanted = np.any([responding | is_small_mask, *recording.rois.values()], axis=0)
    if not (kept := estimated & wanted).any():
        raise InputError(
            f"None of the chosen voxels of {recording.name} was estimated and responds.\n"
            "Check the mask and the regions, or give `keep_voxels=all`."
        )
    if (unresponsive := estimated & ~wanted).any():
        account.voxels["unresponsive_voxels"] = recording.ids[unresponsive].tolist()
        account.note(
            "Only voxels that are likely to respond were kept; `keep_voxels=all` keeps all."
        )
    return recording.only(kept)


def reliability(dataset: Dataset) -> Reliability | None:
    """From each stimulus's first showing, and its next one in another run of the same condition.

    Trials of one run share its noise, and neighbours each other's responses.
    """
    trials = dataset.trials
    runs = trials.run or range(len(trials.stimulus))
    first: dict[tuple[int, str | None], int] = {}
    pairs: dict[int, tuple[int, int]] = {}
    for row, stimulus in enumerate(trials.stimulus):
        earlier = first.setdefault((stimulus, trials.condition_of(row)), row)
        if stimulus != NO_IMAGE and runs[earlier] != runs[row]:
            pairs.setdefault(stimulus, (earlier, row))
    if len(pairs) < FEWEST_REPEATED:
        return None
    rows = np.array(list(pairs.values())[:MOST_REPEATED])
    step = 1 + dataset.responses.shape[1] // LARGEST_REGION
    showings = []
    for own in rows.T:
        values = np.array(dataset.responses[:, ::step][own], np.float32)
        of_run = np.array([runs[row] for row in own])
        for run in np.unique(of_run):  # or two runs' levels would count as agreement
            values[of_run == run] -= values[of_run == run].mean(0)
        showings.append(values)
    with np.errstate(invalid="ignore"):
        r = (showings[0] * showings[1]).sum(0) / np.linalg.norm(showings, axis=1).prod(0)
    spread = spread_of(r)
    return Reliability(stimuli=len(rows), r=spread) if spread else None
