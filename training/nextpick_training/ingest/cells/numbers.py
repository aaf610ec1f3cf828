"""Parses numbers that are written with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Collection, Mapping

from nextpick.util.console import warn
from nextpick_training.ingest.raw_table import RawTable, quote_value

MISSING_VALUE_WORDS = frozenset({"na", "n/a", "#n/a", "nan", "null", "none", "-", "\\n"})
"""How exports write a missing number. As IDs and labels, these words stay what they are."""

FULL_WIDTH_OFFSET = 0xFEE0
"""The distance in Unicode from an ASCII character to its full-width form."""

TO_ASCII = str.maketrans(
    {chr(ord(character) + FULL_WIDTH_OFFSET): character for character in "0123456789+-.,"}
    | dict.fromkeys("\xa0\u2007\u2009\u202f\u3000", " ")
    | {"\u2212": "-", "\u2019": "'"}
)
"""Translates full-width and typeset forms. NFKC would do too much, such as turn 10² into 102."""


def parse_numbers(raw: RawTable, name: str, texts: Collection[str]) -> dict[str, float]:
    """Map each text of the column `name` that is a number to its value.

    The whole column is read with one decimal mark: the one under which more texts are numbers.
    If both fit equally well but give different values, as for `1,200`, this warns.
    """
    ascii_texts = {text: text.translate(TO_ASCII).strip() for text in texts}
    with_point = _parse_with_marks(ascii_texts, decimal=".", thousands=",")
    # Spreadsheets separate cells with semicolons where the comma is the decimal mark.
    expects_comma = raw.delimiter == ";"
    if not expects_comma and not any("," in text for text in ascii_texts.values()):
        return with_point
    with_comma = _parse_with_marks(ascii_texts, decimal=",", thousands=".")
    if len(with_point) != len(with_comma):
        return max(with_point, with_comma, key=len)

    numbers = with_comma if expects_comma else with_point
    ambiguous = next(
        (text for text in numbers if with_point.get(text) != with_comma.get(text)), None
    )
    if ambiguous:
        warn(
            f"{raw.source_name}: {quote_value(ambiguous)} in {quote_value(name)} is read as "
            f"{numbers[ambiguous]:.15g}. If that is wrong, write the column without thousands "
            "separators and with other than three decimals."
        )
    return numbers


def find_non_numbers(texts: Collection[str], numbers: Collection[str]) -> list[str]:
    """Return the texts that are neither among `numbers` nor a word for a missing value."""
    return [
        text for text in texts if text not in numbers and text.lower() not in MISSING_VALUE_WORDS
    ]


def _parse_with_marks(
    ascii_texts: Mapping[str, str], decimal: str, thousands: str
) -> dict[str, float]:
    """Parse the texts that are finite numbers. `ascii_texts` maps each to its ASCII form."""
    separators = f"{thousands} '"
    integer_part = rf"\d+|[1-9]\d{{0,2}}(?:[{separators}]\d{{3}})+"
    # The lookahead allows a number without an integer part, such as `.5`.
    mantissa = rf"(?:{integer_part}|(?=[{decimal}]\d))(?:[{decimal}]\d+)?"
    pattern = re.compile(rf"[-+]?{mantissa}(?:[eE][-+]?\d+)?")
    to_python_syntax = str.maketrans(decimal, ".", separators)

    numbers = {}
    for text, ascii_text in ascii_texts.items():
        if pattern.fullmatch(ascii_text):
            number = float(ascii_text.translate(to_python_syntax))
            if math.isfinite(number):
                numbers[text] = number
    return numbers
