"""What `evaluate` returns, and how it shows itself in a terminal and in a notebook."""

import textwrap
from dataclasses import dataclass
from html import escape

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.report.findings import (
    HEADLINE,
    WITHIN_CATEGORY,
    ConditionFindings,
    Estimate,
    Estimates,
    MethodFindings,
    Outcome,
)
from voxelsight_models.evaluation.protocol import Values

COLUMNS = {WITHIN_CATEGORY: "in category", "pixel_correlation": "pixel r", "ssim": "SSIM"}
WIDTH = 100


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    """Scores, intervals and verdicts, as a report has them. It prints as a table.

    For one method's pictures, read `verdict`, `metrics` and `per_image`. Of several methods,
    `evaluation["name"]` gives one in that form.
    """

    findings: ConditionFindings  # everything, under the keys of report.json
    values: dict[str, Values]  # by method and metric, (pictures,); NaN where there is none
    warnings: list[str]
    requested: list[str]  # the further metrics that were asked for

    def __getitem__(self, method: str) -> "Evaluation":
        if method not in self.values:
            raise KeyError(f"There is no method {method!r}. Choose from {', '.join(self.values)}.")
        findings = self.findings.model_copy(update={"methods": {method: self.methods[method]}})
        return Evaluation(findings, {method: self.values[method]}, self.warnings, self.requested)

    @property
    def methods(self) -> dict[str, MethodFindings]:
        """Each method's findings, by name."""
        return self.findings.methods

    @property
    def verdict(self) -> Outcome:
        """Only "above its controls" means that the pictures show the particular image."""
        return self._only.verdict

    @property
    def reason(self) -> str:
        """For the verdict, with what it does not cover."""
        return self._only.reason

    @property
    def p_value(self) -> float | None:
        """Against showing no more than coarse properties and the time, where that was tested."""
        return self._only.p_value

    @property
    def metrics(self) -> Estimates:
        """By metric, the `mean` over stimuli and the `low` and `high` of its 95 % interval."""
        return self._only.metrics

    @property
    def controls(self) -> dict[str, Estimates]:
        """The same figures for shuffled responses, and for the mean training image if known."""
        return self._only.controls | self.findings.floors

    @property
    def per_image(self) -> Values:
        """By metric, (pictures,). `pandas.DataFrame` takes it as it is."""
        return self.values[self._only_name]

    @property
    def _only_name(self) -> str:
        first, *others = self.methods
        if others:
            raise InputError(
                f"There are several methods: {', '.join(self.methods)}.\n"
                f"Choose one, as in evaluation[{first!r}].verdict."
            )
        return first

    @property
    def _only(self) -> MethodFindings:
        return self.methods[self._only_name]

    def _table(self) -> list[list[str]]:
        """A header, and a row for each method, control and baseline."""
        described = self.findings.metrics
        columns = {name: label for name, label in COLUMNS.items() if name in described}
        columns |= {name: described[name].label for name in self.requested if name in described}

        def row(label: str, found: Estimates) -> list[str]:
            means = [_mean(found[name], described[name].percent) for name in columns]
            return [label, _mean(found[HEADLINE], True), _interval(found[HEADLINE]), *means]

        rows = [["", "judged two-way", "95 % interval", *columns.values()]]
        for name, method in self.methods.items():
            rows.append(row(name, method.metrics))
            rows += [row(f"  from {control}", found) for control, found in method.controls.items()]
        return rows + [row(name, found) for name, found in self.findings.floors.items()]

    def _sentences(self) -> list[str]:
        """The verdicts, what they rest on, and the warnings."""
        found = []
        for name, method in self.methods.items():
            p = "" if method.p_value is None else f" (p = {method.p_value:.2g})"
            found.append(f"{name}: {method.verdict}{p}. {method.reason}")
        stimuli, independent = self.findings.test_stimuli, self.findings.independent_stimuli
        grouped = f", which count as {independent:,} independent" if independent < stimuli else ""
        found.append(f"Test stimuli: {stimuli:,}{grouped}. Chance is 50 %.")
        return found + [f"Warning: {warning}" for warning in self.warnings]

    def __repr__(self) -> str:
        table = self._table()
        label_width, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
        lines = [
            "  ".join([label.ljust(label_width), *map(str.rjust, cells, widths)])
            for label, *cells in table
        ]
        text = [textwrap.fill(line, WIDTH, subsequent_indent="  ") for line in self._sentences()]
        return "\n".join([*lines, "", *text])

    def _repr_html_(self) -> str:
        header, *rows = self._table()
        lines = ["".join(f"<th>{escape(cell)}</th>" for cell in header)]
        for label, *cells in rows:
            name = f'<th style="text-align: left; white-space: pre">{escape(label)}</th>'
            lines.append(name + "".join(f"<td>{cell}</td>" for cell in cells))
        table = "".join(f"<tr>{line}</tr>" for line in lines)
        text = "".join(f"<p>{escape(sentence)}</p>" for sentence in self._sentences())
        return f"<table>{table}</table>{text}"


def _mean(found: Estimate | None, percent: bool) -> str:
    if found is None:
        return "-"
    return f"{100 * found.mean:.1f} %" if percent else f"{found.mean:.3f}"


def _interval(share: Estimate | None) -> str:
    if share is None or share.low is None or share.high is None:
        return "-"
    return f"{100 * share.low:.1f} to {100 * share.high:.1f}"
