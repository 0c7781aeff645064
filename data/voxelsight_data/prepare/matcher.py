"""Choosing between the orders in which a table's rows could have their responses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from voxelsight.schemas.data_options import ImportOptions
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.selection import NO_IMAGE
from voxelsight_data.io.images import Pictures
from voxelsight_data.io.labels import training_first
from voxelsight_data.io.recording import Recording
from voxelsight_data.io.table import Table
from voxelsight_data.prepare import evidence
from voxelsight_data.prepare.account import Account
from voxelsight_data.prepare.facets import as_typed, find_facets, match

FEWEST_STIMULI = 12  # to weigh one order against another


@dataclass(frozen=True)
class Listing:
    """The trials, each as a row of the table with its response and its image."""

    table: Table  # a row for each response
    responses: list[int]  # each row's place among the recording's trials
    shown: list[int]  # each row's place among the pictures, or NO_IMAGE

    def take(self, rows: Sequence[int]) -> "Listing":
        """Just those trials, in that order."""
        return Listing(
            self.table.take(rows), [self.responses[r] for r in rows], [self.shown[r] for r in rows]
        )


@dataclass(frozen=True)
class Matcher:
    """All that is known when a table's rows get their responses, and the weighing of orders."""

    recording: Recording
    pictures: Pictures | None
    typed: Sequence[str]  # the files of responses and the tables, in the order that was typed
    options: ImportOptions
    account: Account

    def _orders(self, table: Table) -> dict[str, list[int]]:
        """Each row's response in every way that could be meant, by the options that choose it."""
        recording, options = self.recording, self.options
        plain, in_time = list(range(len(table))), table.time_order()
        facets = [] if options.file_order == "given" else find_facets(recording.tags(), table)
        by_name = plain if options.file_order == "given" else training_first(recording.tags())
        ways = {"names": (by_name, plain, facets)}
        if options.file_order is None:
            sure = [facet for facet in facets if facet.is_sure]
            responses = as_typed(recording.files(), self.typed)
            rows = as_typed([origin.file for origin in table.origins], self.typed)
            ways["given"] = (responses, rows, sure)
        found: dict[str, list[int]] = {}
        for timing in [options.trial_order] if options.trial_order else ["rows", "onsets"]:
            for way, (responses, rows, own) in ways.items():
                sequence = [in_time[row] for row in rows] if timing == "onsets" else rows
                order = match(responses, sequence, own, recording.name, table)
                if order not in found.values():
                    found[f"{way} {timing}"] = order
        return found

    def best(self, ways: dict[str, Listing]) -> str | None:
        """The listing of one table whose responses predict their images far better than others'."""
        first = next(iter(ways.values()))
        splits = first.table.cells("split")
        seen = (row for row, place in enumerate(first.shown) if place != NO_IMAGE)
        usable = [row for row in seen if not splits[row].casefold().startswith("test")]
        moved = [
            r for r in usable if len({(w.responses[r], w.shown[r]) for w in ways.values()}) > 1
        ]
        if self.pictures is None or len({first.shown[row] for row in moved}) < FEWEST_STIMULI:
            return None
        rows = list(dict.fromkeys(moved + usable))[: evidence.CHECK_TRIALS]
        places = sorted({way.shown[row] for way in ways.values() for row in rows})
        self.pictures.measure(places, self.options.bit_depth)
        small = np.concatenate(list(self.pictures.read(places, 32, self.options.fit)))
        looks, sample = (
            evidence.looks_of(small.mean(3)),
            self.recording.sample(evidence.CHECK_VOXELS),
        )
        scores = {}
        for name, way in ways.items():
            own = way.take(rows)
            responses = evidence.standardised(
                sample[own.responses], np.array(own.table.cells("session"))
            )
            stimuli = np.searchsorted(places, own.shown)
            scores[name] = evidence.predictability(responses, looks[stimuli], stimuli, len(moved))
        best, second, *_ = sorted(scores, key=scores.__getitem__, reverse=True)
        return best if evidence.is_far_better(scores[best], scores[second]) else None

    def _doubt(self, orders: dict[str, list[int]], table: Table) -> InputError:
        if any(name.startswith("given") for name in orders):
            return InputError(
                f"The names of {self.recording.name} or of their tables give another order than "
                "the one that they came in.\nSay which is the order of the trials with "
                "`file_order=names` or `file_order=given`."
            )
        row = next(row for place, row in enumerate(table.time_order()) if row != place)
        time = "an onset" if "onset" in table.columns else "a time or a trial number"
        return InputError(
            f"{table.where(row)} has {time} that is out of order, so the responses could follow "
            "the rows or the onsets.\nSay which with `trial_order=rows` or `trial_order=onsets`."
        )

    def responses_for(self, table: Table, shown: list[int] | None) -> tuple[list[int], bool]:
        """Each row's response, and whether they follow the onsets rather than the rows.

        Without `shown`, no image depends on it, and names alone decide.
        """
        orders = self._orders(table)
        chosen = next(iter(orders))
        if shown and len(orders) > 1:
            ways = {name: Listing(table, order, shown) for name, order in orders.items()}
            if not (best := self.best(ways)):
                raise self._doubt(orders, table)
            chosen, (way, timing) = best, best.split()
            self.account.note(
                "The order of the responses was in doubt. They predict the images only with "
                f"`file_order={way}` and `trial_order={timing}`, so that was taken."
            )
        elif orders[chosen] != list(range(len(table))):
            self.account.note(
                f"The responses are in another order than {table.name}, and were matched to it by "
                f"their {'onsets' if self.options.trial_order == 'onsets' else 'names'}."
            )
        return orders[chosen], chosen.endswith("onsets")
