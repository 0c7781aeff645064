"""A method beside a rival, such as ridge: the metrics on which each clearly leads."""

from voxelsight.schemas.report.findings import Rivalry
from voxelsight_models.evaluation.intervals import lies_above, lies_below
from voxelsight_models.evaluation.protocol import Protocol, Values


def compare_with(rival: str, ours: Values, theirs: Values, protocol: Protocol) -> Rivalry:
    """A lead is clear where the interval of the paired difference excludes 0."""
    differences = {name: protocol.difference(name, ours, theirs) for name in theirs}
    leads, trails = [], []
    for name, metric in protocol.metrics.items():
        better, worse = lies_above(differences[name], 0), lies_below(differences[name], 0)
        if metric.lower_is_better:
            better, worse = worse, better
        if better:
            leads.append(name)
        if worse:
            trails.append(name)

    def listed(names: list[str]) -> str:
        return "; ".join(protocol.metrics[name].label for name in names) or "no metric"

    sentence = f"It leads {rival} on: {listed(leads)}. It trails on: {listed(trails)}."
    return Rivalry(leads=leads, trails=trails, differences=differences, sentence=sentence)
