"""Writing an estimate in its runs' own format, and the table of its trials."""

import csv
import io
import zlib
from collections.abc import Iterable
from dataclasses import replace
from itertools import batched
from pathlib import Path

import nibabel
import numpy as np
from nibabel.cifti2.cifti2 import Cifti2MetaData
from nibabel.cifti2.cifti2_axes import ScalarAxis
from nibabel.gifti.gifti import GiftiDataArray, GiftiMetaData
from nibabel.nifti1 import Nifti1Extension

from voxelsight_data.dataset import Array
from voxelsight_data.io.columns import COLUMNS, column_key
from voxelsight_data.io.labels import distinct_parts, entity, splits_in
from voxelsight_data.io.readers.imaging import RECORD_KEY
from voxelsight_data.io.recording import Grid
from voxelsight_data.io.table import Table
from voxelsight_data.prepare.conditions import conditions_in
from voxelsight_data.prepare.splitting import split_columns
from voxelsight_data.timeseries.series import Series
from voxelsight_data.timeseries.threads import in_threads

ALIGNED = 2  # the NIfTI code of a space that nothing more is known of
GZIP = 31  # zlib's code for that format


def written_space(series: Series) -> str:
    """The `space` of what is written for these runs. A NIfTI header rounds the affine."""
    if not series.grid:
        return series.space
    affine = np.asarray(series.grid.affine, np.float32).astype(float)
    return str(Grid(series.grid.shape, affine))


def _gzipped(content: bytes) -> bytes:
    # Only the zeros outside the mask repeat, and gzip's search for other repeats triples the time.
    packer = zlib.compressobj(wbits=GZIP, strategy=zlib.Z_RLE)
    return packer.compress(content) + packer.flush()


def _write_nifti(
    path: Path, maps: Iterable[Array], count: int, series: Series, grid: Grid, record: str
) -> None:
    """A map at a time, since nibabel would need them all in memory."""
    shape, source = (*grid.shape, count), series.headers[0]
    header = nibabel.Nifti1Header() if max(shape) < 2**15 else nibabel.Nifti2Header()
    header.set_data_shape(shape if count > 1 else grid.shape)
    header.set_data_dtype(np.float32)
    header.set_xyzt_units("mm")
    is_nifti = isinstance(source, nibabel.Nifti1Header)
    code = int(source["sform_code"] or source["qform_code"]) if is_nifti else ALIGNED
    header.set_qform(grid.affine, code or ALIGNED)
    header.set_sform(grid.affine, code or ALIGNED)
    if record:
        header.extensions.append(Nifti1Extension("comment", f"{RECORD_KEY}{record}".encode()))
    header.write_to(start := io.BytesIO())

    def packed(values: Array) -> bytes:
        return _gzipped(values.reshape(grid.shape).tobytes("F"))

    with path.open("wb") as file:  # gzip's members may follow one another, so threads can pack them
        file.write(_gzipped(start.getvalue()))
        for some in batched(maps, 16):
            file.writelines(in_threads(packed, some))


def _write_cifti(
    path: Path, maps: Iterable[Array], count: int, series: Series, record: str
) -> None:
    values = np.fromiter(maps, np.dtype((np.float32, series.cells)), count)
    image = nibabel.Cifti2Image(values, (ScalarAxis([""] * count), series.headers[0].get_axis(1)))
    image.nifti_header.set_intent("ConnDenseScalar")
    if record:
        image.header.matrix.metadata = Cifti2MetaData({RECORD_KEY: record})
    image.to_filename(path)


def _write_gifti(stem: Path, maps: Iterable[Array], series: Series, record: str) -> list[Path]:
    hemispheres = ["_hemi-L", "_hemi-R"] if len(series.sizes) == 2 else [""]
    arrays: list[list[GiftiDataArray]] = [[] for _ in hemispheres]
    for values in maps:
        for own, part in zip(arrays, np.split(values, np.cumsum(series.sizes)[:-1]), strict=True):
            own.append(GiftiDataArray(part, "NIFTI_INTENT_ESTIMATE", "NIFTI_TYPE_FLOAT32"))
    paths = [stem.with_name(f"{stem.name}{hemisphere}.func.gii") for hemisphere in hemispheres]
    for path, own, source in zip(paths, arrays, series.headers, strict=True):
        meta = {RECORD_KEY: record} if record else {}
        if isinstance(source, GiftiMetaData):  # viewers need to know which hemisphere it is
            meta |= {key: source[key] for key in source if key.startswith("AnatomicalStructure")}
        nibabel.GiftiImage(meta=GiftiMetaData(meta), darrays=own).to_filename(path)
    return paths


def write_maps(
    stem: Path, rows: Iterable[Array], count: int, inside: Array, series: Series, record: str = ""
) -> list[Path]:
    """`count` maps, each (voxels,) of the cells `inside`, in the runs' format and 0 elsewhere."""

    def whole(row: Array) -> Array:
        values = np.zeros(len(inside), np.float32)
        values[inside] = row
        return values

    maps = map(whole, rows)
    if series.grid:
        path = stem.with_suffix(".nii.gz")
        _write_nifti(path, maps, count, series, series.grid, record)
    elif isinstance(series.headers[0], nibabel.Cifti2Header):
        path = stem.with_suffix(".dscalar.nii")
        _write_cifti(path, maps, count, series, record)
    else:
        return _write_gifti(stem, maps, series, record)
    return [path]


def run_labels(names: list[str]) -> list[str]:
    """Each run's number, if that and its session's tell it from the others; or else what does."""
    numbers = [entity("run", name) for name in names]
    keys = {(entity("session", name), number) for name, number in zip(names, numbers, strict=True)}
    if all(numbers) and len(keys) == len(names):
        return [str(number) for number in numbers]
    parts = list(distinct_parts(names).values())
    if len(set(parts) - {""}) == len(names):
        return parts
    return [str(place + 1) for place in range(len(names))]


def _from_names(names: list[str], tables: list[Table]) -> dict[str, list[str]]:
    """Columns with a value for each run: what its name says, and its table does not."""
    columns = {"run": run_labels(names)}
    sessions = [entity("session", name) for name in names]
    if all(sessions):
        columns["session"] = [str(session) for session in sessions]
    has_split = any("split" in table.columns or split_columns(table) for table in tables)
    if not has_split and (splits := splits_in(names)):
        columns["split"] = splits
    has_conditions = any("condition" in table.headers for table in tables)
    if not has_conditions and (conditions := conditions_in(names)):
        columns["condition"] = conditions
    return columns


def _named_differently(tables: list[Table]) -> list[str]:
    """Our columns that the runs' tables have under several headers, as `stim_file` and `image`."""
    return [
        ours
        for ours in COLUMNS
        if len({table.headers[ours] for table in tables if ours in table.headers}) > 1
    ]


def _under_our_names(table: Table, columns: list[str]) -> Table:
    """With those columns under our names too, so that an import finds them unaided."""
    copies = {
        COLUMNS[ours][0]: table.columns[ours] if ours == "exclude" else table.given[header]
        for ours, header in table.headers.items()
        if ours in columns
    }
    replaced = set(map(column_key, copies))
    kept = {
        header: cells for header, cells in table.given.items() if column_key(header) not in replaced
    }
    return replace(table, given=kept | copies)


def write_trials(path: Path, names: list[str], tables: list[Table], chosen: Iterable[str]) -> None:
    """Every run's trials in turn. `names` are the runs', and `chosen` the option `columns`."""
    added = _from_names(names, tables)
    renamed = [*chosen, *_named_differently(tables)]
    tables = [_under_our_names(table, renamed) for table in tables]
    headers = dict.fromkeys(header for table in tables for header in table.given)
    own = [header for header in headers if column_key(header) not in added]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow([*own, *added])
        for run, table in enumerate(tables):
            for row in range(len(table)):
                cells = [table.given[name][row] if name in table.given else "" for name in own]
                cells += [values[run] for values in added.values()]
                writer.writerow([cell or "n/a" for cell in cells])
