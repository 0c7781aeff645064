"""A method beside a rival, such as ridge: the metrics on which each clearly leads."""

from voxelsight.schemas.steps import Summary
from voxelsight_models.evaluation.intervals import lies_above, lies_below
from voxelsight_models.evaluation.protocol import Protocol, Values


def compare_with(rival: str, ours: Values, theirs: Values, protocol: Protocol) -> Summary:
    """A lead is clear where the interval of the paired difference excludes 0."""
    differences, figures = protocol.differences(ours, theirs), protocol.figures
    leads, trails = [], []
    for name, figure in figures.items():
        better, worse = lies_above(differences[name], 0), lies_below(differences[name], 0)
        if figure.lower_is_better:
            better, worse = worse, better
        if better:
            leads.append(name)
        if worse:
            trails.append(name)

    def listed(names: list[str]) -> str:
        return "; ".join(figures[name].label for name in names) or "no metric"

    return {
        "leads": leads,
        "trails": trails,
        "differences": differences,
        "sentence": f"It leads {rival} on: {listed(leads)}. It trails on: {listed(trails)}.",
    }
