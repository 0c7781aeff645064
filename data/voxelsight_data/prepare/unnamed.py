"""Each trial's image, where no column is known to name it."""

from dataclasses import replace

import numpy as np

from voxelsight.schemas.data_options import ImportOptions
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.selection import NO_IMAGE
from voxelsight_data.io.arrays import text
from voxelsight_data.io.columns import TRIAL_NUMBER, Columns, column_key
from voxelsight_data.io.images import Pictures
from voxelsight_data.io.labels import training_first
from voxelsight_data.io.recording import Recording
from voxelsight_data.io.table import DROPPED, Table
from voxelsight_data.prepare.facets import find_facets, match
from voxelsight_data.prepare.matcher import Listing, Matcher
from voxelsight_data.prepare.pairing import as_permutation, match_stimuli
from voxelsight_data.prepare.splitting import split_columns

OUTER = ("first column", "last column")
TRAINING_FIRST = "training images, and then the tests"


def _in_turn(
    table: Table, responses: list[int], pictures: Pictures, options: ImportOptions
) -> Listing:
    """Where nothing names the stimuli: an image for each row, or for each that is not dropped."""
    rows = list(range(len(table)))
    kept = [row for row in rows if table.roles[row] not in DROPPED]
    rows = kept if len(pictures.names) == len(kept) else rows
    places, own = match_stimuli(None, len(rows), pictures, None), table.take(rows)
    facets = [] if options.file_order == "given" else find_facets(pictures.origins, own)
    shown = dict(zip(rows, match(places, places, facets, pictures.label, own), strict=True))
    return Listing(table, responses, [shown.get(row, NO_IMAGE) for row in range(len(table))])


def without_false_rests(listing: Listing, pictures: Pictures) -> Listing:
    """Rows labelled as rests are trials after all, if each turns out to have its own image."""
    table = listing.table
    pairs = zip(listing.shown, table.roles, strict=True)
    resting = [place for place, role in pairs if role == "rest" and place != NO_IMAGE][:8]
    images = (image for batch in pictures.read(resting, 16, "crop") for image in batch)
    if len({image.tobytes() for image in images}) <= max(1, len(resting) / 2):
        return listing
    roles = ["" if role == "rest" else role for role in table.roles]
    return replace(listing, table=replace(table, roles=roles))


def _outer_columns(listing: Listing, recording: Recording) -> Columns:
    """A bare matrix's first and last column, if either begins with whole numbers."""
    if recording.raw or recording.grid:
        return {}
    start = recording.blocks[0].read(0, min(8, recording.blocks[0].trials))[:, [0, -1]]
    if not (start == np.round(start.astype(float))).all(0).any():
        return {}
    values = np.concatenate([piece[:, [0, -1]] for piece in recording.pieces()])[listing.responses]
    return {name: list(map(text, own)) for name, own in zip(OUTER, values.T.tolist(), strict=True)}


def _numbering_columns(listing: Listing, matcher: Matcher) -> dict[str, list[int]]:
    """The columns that hold each image's number once, and each row's image according to them."""
    if "stimulus" in matcher.options.columns:
        return {}
    rows, found = np.flatnonzero(np.array(listing.shown) != NO_IMAGE), {}
    for header, cells in (listing.table.given | _outer_columns(listing, matcher.recording)).items():
        places = as_permutation([cells[row] for row in rows])
        if places and places != sorted(places) and not TRIAL_NUMBER.fullmatch(column_key(header)):
            shown = np.array(listing.shown)
            shown[rows] = places
            found[header] = shown.tolist()
    return found


def _training_first(listing: Listing, matcher: Matcher) -> list[int]:
    """Each row's image if the training images come first, where nothing else has placed them."""
    assert matcher.pictures
    is_in_turn = listing.shown == list(range(len(matcher.pictures.names)))
    if is_in_turn and not split_columns(listing.table):
        return training_first(matcher.pictures.origins)
    return listing.shown


def without_doubt(listing: Listing, matcher: Matcher) -> Listing:
    """Images in turn are a guess, which a column of their numbers or their folders may dispute."""
    table, rivals = listing.table, _numbering_columns(listing, matcher)
    if matcher.options.file_order == "names":
        listing = replace(listing, shown=_training_first(listing, matcher))
    elif matcher.options.file_order is None:
        rivals[TRAINING_FIRST] = _training_first(listing, matcher)
    ways = {"": listing}
    for name, shown in rivals.items():
        if all(shown != way.shown for way in ways.values()):
            ways[name] = replace(listing, shown=shown)
    if len(ways) == 1 or (best := matcher.best(ways)) == "":
        return listing
    if best is None and TRAINING_FIRST in ways:
        raise InputError(
            f"The test images come first by name, but {matcher.recording.name} may begin with the "
            "training trials.\nSay so with `file_order=names`, or keep the images' order with "
            "`file_order=given`."
        )
    if best is None:
        header = list(ways)[1]
        remedy = f"Say so with `columns.stimulus={column_key(header)}`"
        if header in OUTER:
            remedy = "Give it as the stimulus column of `trials`"
        raise InputError(
            f"The {header} of {table.name} could number the trials' images.\n{remedy}, or pair "
            "trials and images in turn with `columns.stimulus=none`."
        )
    matcher.account.note(
        f"The responses predict the images only when paired by the {best}, so that was taken."
    )
    return replace(ways[best], table=replace(table, headers=table.headers | {"stimulus": best}))


def _by_order(table: Table, responses: list[int], has_table: bool, matcher: Matcher) -> Listing:
    """The trials, with images that nothing but their order and their names pairs with them."""
    pictures = matcher.pictures
    assert pictures
    places = list(range(len(pictures.names)))
    if pictures is matcher.recording.pictures and len(places) == len(table):  # side by side
        return without_false_rests(Listing(table, responses, responses), pictures)
    if has_table or len(places) != len(table):
        return without_false_rests(_in_turn(table, responses, pictures, matcher.options), pictures)
    order, _ = matcher.responses_for(Table(pictures.label, {"stimulus": pictures.origins}), places)
    return Listing(table, responses, np.argsort(order).tolist())


def pair_unnamed(table: Table, responses: list[int], has_table: bool, matcher: Matcher) -> Listing:
    """Give trials whose table names no stimuli their images by order, unless that is in doubt."""
    return without_doubt(_by_order(table, responses, has_table, matcher), matcher)
