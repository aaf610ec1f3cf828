"""Infers what kind of attribute a column holds, and converts its cells to that kind."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import chain

from nextpick.data.attributes import BOOLEANS, AttributeKind, Column, is_text_name, make_column
from nextpick.data.values import MAX_EXACT_INTEGER
from nextpick.errors import InputError
from nextpick.util.console import warn
from nextpick_training.ingest.attribute_columns.comma_lists import (
    are_comma_lists,
    is_tag_name,
    split_at_commas,
)
from nextpick_training.ingest.attribute_columns.dates import (
    is_missing_date,
    look_like_dates,
    look_like_day_numbers,
    parse_dates,
)
from nextpick_training.ingest.attribute_columns.prices import find_prices
from nextpick_training.ingest.cells.numbers import find_non_numbers, parse_numbers
from nextpick_training.ingest.raw_table import NESTED_MARKER, RawTable, quote_value
from nextpick_training.ingest.staging import StagingDatabase
from nextpick_training.ingest.warnings import canonical_label, warn_of_near_duplicates

LEADING_ZERO = re.compile(r"[0\uff10]\d")
NUMBER_WITH_UNIT = re.compile(r"-?[$€£¥]\s?-?[\d.,]+|-?[\d.,]+\s?[$€£¥%]")
MAX_MEAN_WORDS_IN_LABEL = 3


@dataclass(frozen=True)
class AttributeParser:
    """Converts the columns of one table of items or users, as `role` says."""

    staging: StagingDatabase
    raw: RawTable
    role: str
    time_format: str | None

    def parse(
        self, name: str, header: str, cells: Sequence[str | None], kind: AttributeKind | None
    ) -> Column:
        """Convert a column to `kind`, or, if that is None, to the kind that its values suggest.

        `name` is the attribute's name, and `header` is how the table spells it.
        """
        raw = self.raw
        filled_cells = [cell for cell in cells if cell is not None]
        texts = list(dict.fromkeys(filled_cells))
        may_infer = kind is None and not is_text_name(name)
        if kind == "date" or (may_infer and header in raw.column_names and look_like_dates(texts)):
            date_by_text = self._parse_dates(header, texts, is_required=kind == "date")
            if date_by_text is not None:
                return make_column("date", [date_by_text.get(cell or "") for cell in cells])

        number_by_text: dict[str, float] = {}
        if may_infer and is_tag_name(name) and _has_comma_lists(name, texts, is_known_list=False):
            kind = "list"
        elif may_infer or kind == "number":
            number_by_text = self._parse_numbers(name, texts)
        if kind is None:
            kind = _infer_kind(raw, name, texts, len(filled_cells), number_by_text)
            if kind == "number" and look_like_day_numbers(name, number_by_text.values()):
                warn(
                    f"{raw.source_name}: {quote_value(name)} is read as numbers, but values such "
                    f"as {quote_value(texts[0])} look like a spreadsheet's dates. If they are, "
                    "format the column as dates and export it again."
                )

        if kind == "number":
            _check_no_misfits(raw, name, "numbers", find_non_numbers(texts, number_by_text))
            return make_column(kind, [number_by_text.get(cell or "") for cell in cells])
        if kind == "boolean":
            non_booleans = [text for text in texts if text.lower() not in BOOLEANS]
            _check_no_misfits(raw, name, "true or false", non_booleans)
        at_commas = kind == "list" and _has_comma_lists(name, texts, is_known_list=True)
        if kind in ("category", "list"):
            labels = chain.from_iterable(_parse_labels(text, at_commas) for text in texts)
            description = f"values of {quote_value(name)} in {raw.source_name}"
            warn_of_near_duplicates(description, labels, canonical_label)
        if kind == "list":
            label_lists = [_parse_labels(cell, at_commas) if cell else None for cell in cells]
            return make_column(kind, label_lists)
        return make_column(kind, [_parse_single_label(cell) if cell else None for cell in cells])

    def _parse_dates(
        self, name: str, texts: list[str], *, is_required: bool
    ) -> dict[str, str] | None:
        """Map the texts to standard dates. Return None if the column does not hold dates alone."""
        raw = self.raw
        try:
            dates = parse_dates(self.staging, raw, raw.column_names.index(name), self.time_format)
        except InputError as error:
            self._report_ambiguity(name, f"{error} The dates are in {quote_value(name)}.")
            return None
        misfits = [text for text in texts if text not in dates and not is_missing_date(text)]
        if is_required:
            _check_no_misfits(raw, name, "dates", misfits)
        if misfits:
            warn(
                f"{raw.source_name}: {quote_value(name)} is not read as dates because of values "
                f"such as {quote_value(misfits[0])}. If it should be, write dates or blanks."
            )
            return None
        return dates

    def _parse_numbers(self, name: str, texts: list[str]) -> dict[str, float]:
        """Map each text that is a number, or a price in the column's one currency, to its value."""
        prices = find_prices(name, texts)
        if prices is None:
            return parse_numbers(self.raw, name, texts)
        if prices.conflict:
            one, other = map(quote_value, prices.conflict)
            self._report_ambiguity(
                name,
                f"{self.raw.source_name}: {quote_value(name)} mixes currencies, as in {one} and "
                f"{other}, so its amounts cannot be compared. Export it in one currency.",
            )
            return {}
        amount_by_text = {text: prices.amounts.get(text, text) for text in texts}
        numbers = parse_numbers(self.raw, name, list(dict.fromkeys(amount_by_text.values())))
        return {
            text: numbers[amount] for text, amount in amount_by_text.items() if amount in numbers
        }

    def _report_ambiguity(self, name: str, message: str) -> None:
        """Stop for an item's attribute, which filters compare. A user's can do as a category."""
        if self.role == "item":
            setting = f'{json.dumps(name, ensure_ascii=False)} = "category"'
            raise InputError(
                f"{message} To keep the column as text, set {setting} under [catalogue.attributes]."
            )
        warn(f"{message} Until then, the column is read as text.")


def _has_comma_lists(name: str, texts: list[str], *, is_known_list: bool) -> bool:
    """Tell whether commas separate labels. Those within a native list or object do not."""
    is_nested = any(text.startswith(NESTED_MARKER) for text in texts)
    return not is_nested and are_comma_lists(name, texts, is_known_list=is_known_list)


def _check_no_misfits(raw: RawTable, name: str, expected: str, misfits: Sequence[str]) -> None:
    """Raise an `InputError` if any values do not fit the kind that the column must have."""
    if misfits:
        raise InputError(
            f"{raw.source_name}: {quote_value(name)} holds {expected} in the live version or the "
            f"config, but here it has {quote_value(misfits[0])}. Correct the value or leave it "
            "blank, or train with another kind for it in [catalogue.attributes]."
        )


def _infer_kind(
    raw: RawTable, name: str, texts: list[str], cell_count: int, number_by_text: dict[str, float]
) -> AttributeKind:
    """Choose a column's kind from its distinct `texts`, which fill `cell_count` cells."""
    if any(_is_native_list(text) for text in texts):
        return "list"
    if is_text_name(name):
        return "text"
    if all(text.lower() in BOOLEANS for text in texts):
        return "boolean"
    has_codes = any(_is_code(text, number) for text, number in number_by_text.items())
    if not has_codes:
        non_numbers = find_non_numbers(texts, number_by_text)
        if number_by_text and not non_numbers:
            return "number"
        _warn_if_mostly_numbers(raw, name, len(number_by_text), non_numbers)
    if any("|" in text for text in texts) or _has_comma_lists(name, texts, is_known_list=False):
        return "list"
    return "text" if _is_prose(texts, cell_count) else "category"


def _warn_if_mostly_numbers(
    raw: RawTable, name: str, number_count: int, non_numbers: list[str]
) -> None:
    """Warn if a column looks numeric but for a few words, or for units such as `$` and `%`."""
    with_unit_count = sum(1 for text in non_numbers if NUMBER_WITH_UNIT.fullmatch(text))
    numeric_count = number_count + with_unit_count
    word_count = len(non_numbers) - with_unit_count
    if non_numbers and word_count <= numeric_count / 2:
        warn(
            f"{raw.source_name}: {quote_value(name)} is not read as numbers because of values such "
            f"as {quote_value(non_numbers[0])}. If it should be, write plain numbers or blanks."
        )


def _is_code(text: str, number: float) -> bool:
    """Tell whether digits are a code, such as a postcode or a barcode, that a float would spoil."""
    has_leading_zero = bool(LEADING_ZERO.match(text))
    is_too_long = text.isdigit() and number >= MAX_EXACT_INTEGER
    return has_leading_zero or is_too_long


def _is_prose(texts: Collection[str], cell_count: int) -> bool:
    """Tell whether a column's distinct texts seldom repeat, and have several words each."""
    if len(texts) <= cell_count / 2:
        return False
    word_count = sum(len(text.split()) for text in texts)
    return word_count > MAX_MEAN_WORDS_IN_LABEL * len(texts)


def _is_native_list(cell: str) -> bool:
    """Tell whether a cell holds a list from a JSON or Parquet file."""
    return cell.startswith(f"{NESTED_MARKER}[")


def _parse_labels(cell: str, at_commas: bool = False) -> list[str]:
    """Return the distinct labels of a native list, or of a text such as `a|b` or `a, b`."""
    text = cell.removeprefix(NESTED_MARKER)
    if _is_native_list(cell):
        elements = [element for element in json.loads(text) if element is not None]
        parts = [
            element if isinstance(element, str) else json.dumps(element) for element in elements
        ]
    else:
        parts = split_at_commas(text) if at_commas else text.split("|")
    labels = [part.strip() for part in parts]
    return list(dict.fromkeys(label for label in labels if label))


def _parse_single_label(cell: str) -> str | None:
    """Return a cell as one text. The elements of a native list are joined with `|`."""
    if _is_native_list(cell):
        return "|".join(_parse_labels(cell)) or None
    return cell.removeprefix(NESTED_MARKER)
