"""Answers on standard output: as JSON, or for people."""

import json
import re
from argparse import Namespace
from collections.abc import Iterable, Sequence
from typing import Any


def answer(arguments: Namespace, content: Any, lines: Iterable[str]) -> None:
    text = json.dumps(content, indent=2) if arguments.json else "\n".join(lines)
    print(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", text))  # a name must not steer the terminal


def table(rows: Sequence[Sequence[object]]) -> list[str]:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return [
        "  ".join(str(cell).ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        for row in rows
    ]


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
    return [*table(rows), *remarks, *(f"Note: {warning}" for warning in summary["warnings"])]


def dataset_lines(s: dict[str, Any]) -> list[str]:
    cut = " of those" * s["validation_is_cut_from_training"]
    regions = [
        f"{name} {count:,}" + (f" ({s['areas'][name]})" if name in s["areas"] else "")
        for name, count in s["rois"].items()
    ]
    rows = [
        (
            "Trials",
            f"{s['trials']:,}: {s['train_trials']:,} training, {s['validation_trials']:,}{cut} "
            f"for validation, {s['test_trials']:,} test",
        ),
        ("Voxels", f"{s['voxels']:,}, from {s['space']}"),
        (
            "Stimuli",
            f"{s['stimuli']:,} at {s['image_size']} px, each shown {s['repeats'][0]} to "
            f"{s['repeats'][1]} times"
            if s["stimuli"]
            else "none",
        ),
        ("No image", f"{s['trials_without_image']:,} trials"),
        (
            "Labels",
            f"{s['sessions']} sessions{' (each z-scored)' * s['session_scaled']}, {s['runs']} "
            f"runs, {s['categories']} categories",
        ),
        ("Regions", "; ".join(regions)),
        (
            "Dropped",
            ", ".join(
                f"{count:,} {what.replace('_', ' ').replace('nan', 'NaN')}"
                for what, count in s["dropped"].items()
                if count
            )
            or "nothing",
        ),
    ]
    return table(
        rows
        + [("Note", note) for note in s["notes"]]
        + [("Warning", warning) for warning in s["warnings"]]
    )
