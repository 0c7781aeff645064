"""Answers on standard output: as JSON, or for people."""

import json
import re
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from voxelsight.cli.values import as_flags
from voxelsight.schemas.summaries.data import DatasetSummary, EstimateSummary
from voxelsight.schemas.wording import counted, ranges

TIMES = {1: "once", 2: "twice"}
CAUSES = {  # what to call one, and several
    "nan_voxels": ("voxel with NaN", "voxels with NaN"),
    "constant_voxels": ("constant voxel", "constant voxels"),
    "unresponsive_voxels": ("voxel that hardly responds", "voxels that hardly respond"),
    "label_columns": ("column of labels", "columns of labels"),
    "rest_rows": ("rest row", "rest rows"),
    "catch_trials": ("catch trial", "catch trials"),
    "excluded_trials": ("excluded trial", "excluded trials"),
    "nan_trials": ("trial with NaN", "trials with NaN"),
    "empty_trials": ("trial of zeros", "trials of zeros"),
    "unanswered_rows": ("row without a response", "rows without a response"),
}


def answer(arguments: Namespace, content: Any, lines: Iterable[str]) -> None:
    """Print `content` as JSON if that was asked for, and else the lines."""
    text = json.dumps(content, indent=2) if arguments.json else "\n".join(lines)
    print(_harmless(text))


def remark(lines: Iterable[str]) -> None:
    """Print on standard error what is not the command's answer."""
    for line in lines:
        print(_harmless(line), file=sys.stderr)


def _harmless(text: str) -> str:
    """A name must not steer the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", text)


def table(rows: Sequence[Sequence[object]]) -> list[str]:
    """The rows as lines, with their columns aligned."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return [
        "  ".join(str(cell).ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        for row in rows
    ]


def _roughly(seconds: float) -> str:
    if seconds < 45:
        return "under a minute"
    if seconds < 5400:
        minutes = round(seconds / 60) if seconds < 1200 else 5 * round(seconds / 300)
        return f"about {counted(minutes, 'minute')}"
    return f"about {counted(round(seconds / 3600), 'hour')}"


def forecast_lines(steps: list[dict[str, Any]]) -> list[str]:
    """How long the steps of a plan should take, if any are left and the server can tell."""
    seconds = [step.get("seconds") or 0 for step in steps]
    if not any(seconds):
        return []
    reports = [place for place, step in enumerate(steps) if step["kind"] == "report"]
    line = f"This should take {_roughly(sum(seconds))}"
    if steps[-1]["kind"] == "report" and len(reports) > 1 and sum(seconds) >= 45:
        line += f", and a first look {_roughly(sum(seconds[: reports[0] + 1]))}"
    return [f"{line}."]


def _figure(estimate: dict[str, float] | None, percent: bool = False) -> str:
    if not estimate:
        return "-"
    return (
        "{:.1f} % ({:.1f} to {:.1f})".format(*(100 * estimate[k] for k in ("mean", "low", "high")))
        if percent
        else f"{estimate['mean']:.3f}"
    )


def _study_rows(summary: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        row | {"verdicts": ", ".join(f"{v} ({n})" for v, n in row.get("verdicts", {}).items())}
        for row in summary["rows"]
    ]


def _method_rows(summary: dict[str, Any]) -> list[dict[str, Any]]:
    """Of an experiment: one for each method, in each condition if there are several."""
    conditions = summary.get("conditions") or {"": summary.get("methods", {})}
    return [
        summary["methods"][name] | found | {"method": f"{name} ({label})" if label else name}
        for label, methods in conditions.items()
        for name, found in methods.items()
    ]


def report_lines(summary: dict[str, Any]) -> list[str]:
    """Of an experiment, or of a study."""
    found = _study_rows(summary) if "rows" in summary else _method_rows(summary)
    labels = ["subject", "condition", "method"] if "rows" in summary else ["method"]
    extras = ["verdicts"] if "rows" in summary else ["verdict", "model"]
    rows: list[list[object]] = [[*labels, "judged two-way", "pixel r", "SSIM", *extras]]
    remarks = []
    for row in found:
        metrics = row.get("metrics", {})
        figures = [
            _figure(metrics.get("judged_two_way"), True),
            *(_figure(metrics.get(n)) for n in ("pixel_correlation", "ssim")),
        ]
        rows.append(
            [
                *(row[label] for label in labels),
                *figures,
                *(row.get(extra) or "-" for extra in extras),
            ]
        )
        if not row.get("verdict", "above").startswith("above"):
            remarks.append(f"{row['method']}: {row['reason']}")
        elif "against_ridge" in row:
            remarks.append(f"{row['method']}: {row['against_ridge']}")
    if copies := summary.get("test_copies_left_out"):
        remarks.append(f"Copies of test images left out: {copies}")
    remarks += [
        f"Failed: {cell['subject']}, {cell['condition']}, seed {cell['seed']}: {cell['cause']}"
        for cell in summary.get("failed", [])
    ]
    return [
        *table(rows),
        *remarks,
        *(f"Note: {as_flags(warning)}" for warning in summary["warnings"]),
    ]


def _stimuli(summary: DatasetSummary) -> str:
    if not summary.stimuli:
        return "none"
    fewest, most = summary.repeats
    times = f"{fewest} to {most} times" if fewest < most else TIMES.get(most, f"{most} times")
    return f"{summary.stimuli:,} at {summary.image_size} px, each shown {times}"


def _labels(summary: DatasetSummary) -> str:
    sessions = counted(summary.sessions, "session")
    if summary.session_scaled:
        sessions += " (each z-scored)"
    elif summary.sessions and not summary.sessions_corrected:
        sessions += " (not corrected)"
    categories = counted(summary.categories, "category", "categories")
    return f"{sessions}, {counted(summary.runs, 'run')}, {categories}"


def _dropped(summary: DatasetSummary) -> Iterator[str]:
    """Each cause's count, with its rows or voxels where the summary lists them."""
    for cause, count in summary.dropped.items():
        line = counted(count, *CAUSES[cause])
        for kind, listed in (("row", summary.dropped_rows), ("voxel", summary.dropped_voxels)):
            if (numbers := listed.get(cause)) and cause != "unresponsive_voxels":
                line += f": {kind if count == 1 else kind + 's'} {ranges(numbers, count)}"
        if count:
            yield line


def _remarks(summary: DatasetSummary | EstimateSummary) -> list[tuple[str, str]]:
    notes = [("Note", as_flags(note)) for note in summary.notes]
    return notes + [("Warning", as_flags(warning)) for warning in summary.warnings]


def estimate_lines(summary: EstimateSummary, more: Sequence[tuple[str, str]] = ()) -> list[str]:
    """It ends with the labelled lines `more`."""
    unused = [("Not used", line) for line in summary.unused or []]
    trials = ("Trials", f"{summary.trials:,}")
    return table([trials, *summary.quality.facts(), *_remarks(summary), *unused, *more])


def dataset_lines(summary: DatasetSummary, more: Sequence[tuple[str, str]] = ()) -> list[str]:
    """It ends with what was not used, and has the labelled lines `more` before that."""
    cut = " of those" if summary.validation_is_cut_from_training else ""
    regions = [
        f"{name} {count:,}" + (f" ({summary.areas[name]})" if name in summary.areas else "")
        for name, count in summary.rois.items()
    ]
    rows = [
        (
            "Trials",
            f"{summary.trials:,}: {summary.train_trials:,} training, "
            f"{summary.validation_trials:,}{cut} for validation, {summary.test_trials:,} test",
        ),
        ("Voxels", f"{summary.voxels:,}, from {summary.space}"),
        ("Stimuli", _stimuli(summary)),
        ("No image", counted(summary.trials_without_image, "trial")),
        ("Labels", _labels(summary)),
        ("Regions", "; ".join(regions)),
        *(summary.quality.facts() if summary.quality else []),
        *_remarks(summary),
        *more,
        *(("Dropped", line) for line in list(_dropped(summary)) or ["nothing"]),
    ]
    if summary.unused is not None:
        rows += [("Not used", line) for line in summary.unused or ["nothing"]]
    return table(rows)
