"""The journal's sheets of counts: how they are named, and what their keys say."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import orjson

from nextpick.data.arrays import Array
from nextpick.data.events import DAY
from nextpick.stores.journal import CounterGroups, Impression, UserTotals

MAX_POSITION = 100
"""It stands for all later ones too."""

CLICK, CONVERSION = "clicks", "conversions"
MEASURES = ("lists", "shown", CLICK, CONVERSION, "value")
MOMENT_VARIABLES = ("users", *UserTotals._fields)
"""An experiment's sheet has, for each day and variant, the sums of the products of these."""


def daily_counters_name(day: int) -> str:
    """Its keys are a scenario, a version, a facet (all, path or position), a label, a measure."""
    return f"day:{day}"


def logging_counters_name(day: int) -> str:
    """Its keys are `logged` and `dropped`."""
    return f"log:{day}"


def experiment_counters_name(key: str) -> str:
    """Its keys are a day, a variant, and two places in MOMENTS."""
    return f"experiment:{key}"


def decode_counters(sheet: Mapping[str, float]) -> Iterator[tuple[list[Any], float]]:
    return ((orjson.loads(key), total) for key, total in sheet.items())


class CounterDeltas:
    """What a batch adds to the sheets."""

    def __init__(self) -> None:
        self._sheets = defaultdict[str, defaultdict[tuple[Any, ...], float]](
            lambda: defaultdict(float)
        )

    def add(self, shown: Impression, facet: str, label: str | int, measure: str, by: float) -> None:
        """It counts on the day of the list, whenever its event comes."""
        sheet = self._sheets[daily_counters_name(shown.time // DAY)]
        sheet[shown.scenario, shown.model, facet, label, measure] += by

    def add_to_item(self, shown: Impression, place: int, measure: str, by: float) -> None:
        self.add(shown, "all", "", measure, by)
        self.add(shown, "position", capped_position(shown, place), measure, by)
        for path in shown.paths_at(place):
            self.add(shown, "path", path, measure, by)

    def add_moments(self, key: str, day: int, variant: str, new: Array, gains: Array) -> None:
        """From [users, Totals] after a change, and that change.

        Each user's changes add up to the products of their totals, whichever workers make them.
        """
        after, before = (np.column_stack((each[:, 0] > 0, each)) for each in (new, new - gains))
        products = np.triu(after.T @ after - before.T @ before)
        for row, column in np.argwhere(products).tolist():
            self._sheets[experiment_counters_name(key)][day, variant, row, column] += products[
                row, column
            ].item()

    def to_counts(self) -> CounterGroups:
        return {
            name: {orjson.dumps(key).decode(): total for key, total in sheet.items()}
            for name, sheet in self._sheets.items()
        }


def capped_position(shown: Impression, place: int) -> int:
    return min(shown.offset + place + 1, MAX_POSITION)
