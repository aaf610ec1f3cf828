"""The journal's sheets of counts: how they are named, and what their keys say."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import orjson

from nextpick.data.arrays import Array
from nextpick.data.events import DAY
from nextpick.stores.journal import Counts, Impression, Totals

LAST_POSITION = 100
"""It stands for all later ones too."""

CLICK, CONVERSION = "clicks", "conversions"
MEASURES = ("lists", "shown", CLICK, CONVERSION, "value")
MOMENTS = ("users", *Totals._fields)
"""An experiment's sheet has, for each day and variant, the sums of the products of these."""


def day_sheet(day: int) -> str:
    """Its keys are a scenario, a version, a facet (all, path or position), a label, a measure."""
    return f"day:{day}"


def log_sheet(day: int) -> str:
    """Its keys are `logged` and `dropped`."""
    return f"log:{day}"


def trial_sheet(key: str) -> str:
    """Its keys are a day, a variant, and two places in MOMENTS."""
    return f"experiment:{key}"


def entries(sheet: Mapping[str, float]) -> Iterator[tuple[list[Any], float]]:
    return ((orjson.loads(key), total) for key, total in sheet.items())


class Gains:
    """What a batch adds to the sheets."""

    def __init__(self) -> None:
        self._sheets = defaultdict[str, defaultdict[tuple[Any, ...], float]](
            lambda: defaultdict(float)
        )

    def add(self, shown: Impression, facet: str, label: str | int, measure: str, by: float) -> None:
        """It counts on the day of the list, whenever its event comes."""
        sheet = self._sheets[day_sheet(shown.time // DAY)]
        sheet[shown.scenario, shown.model, facet, label, measure] += by

    def add_to_item(self, shown: Impression, place: int, measure: str, by: float) -> None:
        self.add(shown, "all", "", measure, by)
        self.add(shown, "position", position_of(shown, place), measure, by)
        for path in shown.paths_at(place):
            self.add(shown, "path", path, measure, by)

    def add_moments(self, key: str, day: int, variant: str, new: Array, gains: Array) -> None:
        """From [users, Totals] after a change, and that change.

        Each user's changes add up to the products of their totals, whichever workers make them.
        """
        after, before = (np.column_stack((each[:, 0] > 0, each)) for each in (new, new - gains))
        products = np.triu(after.T @ after - before.T @ before)
        for row, column in np.argwhere(products).tolist():
            self._sheets[trial_sheet(key)][day, variant, row, column] += products[
                row, column
            ].item()

    def counts(self) -> Counts:
        return {
            name: {orjson.dumps(key).decode(): total for key, total in sheet.items()}
            for name, sheet in self._sheets.items()
        }


def position_of(shown: Impression, place: int) -> int:
    return min(shown.start + place + 1, LAST_POSITION)
