"""Numbers written with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Collection, Mapping

from nextpick.util.console import warn
from nextpick_training.ingest.raw_table import RawTable, quote_value

MISSING_VALUE_WORDS = frozenset({"na", "n/a", "#n/a", "nan", "null", "none", "-", "\\n"})
"""How exports write a missing number. As IDs and labels, these words stay what they are."""

TO_ASCII = str.maketrans(
    {chr(ord(each) + 0xFEE0): each for each in "0123456789+-.,"}
    | dict.fromkeys("\xa0\u2007\u2009\u202f\u3000", " ")
    | {"\u2212": "-", "\u2019": "'"}
)
"""Full-width and typeset forms. NFKC would do more, such as turn 10² into 102."""


def parse_numbers(source: RawTable, name: str, texts: Collection[str]) -> dict[str, float]:
    """Those of a column's values that are numbers, under the decimal mark that fits the most."""
    forms = {text: text.translate(TO_ASCII).strip() for text in texts}
    with_point = _parse(forms, decimal=".", thousands=",")
    # Spreadsheets separate cells with semicolons where the comma is the decimal mark.
    comma_expected = source.delimiter == ";"
    if not comma_expected and not any("," in form for form in forms.values()):
        return with_point
    with_comma = _parse(forms, decimal=",", thousands=".")
    if len(with_point) != len(with_comma):
        return max(with_point, with_comma, key=len)
    numbers, other = (with_comma, with_point) if comma_expected else (with_point, with_comma)
    if example := next((text for text in numbers if numbers[text] != other.get(text)), None):
        warn(
            f"{source.path}: {quote_value(example)} in {quote_value(name)} is read as "
            f"{numbers[example]:.15g}. If that is wrong, write the column without thousands "
            "separators and with other than three decimals."
        )
    return numbers


def find_non_numbers(texts: Collection[str], numbers: Collection[str]) -> list[str]:
    return [
        text for text in texts if text not in numbers and text.lower() not in MISSING_VALUE_WORDS
    ]


def _parse(forms: Mapping[str, str], decimal: str, thousands: str) -> dict[str, float]:
    gaps = f"{thousands} '"
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{gaps}]\d{{3}})+"
    digits = rf"(?:{whole}|(?=[{decimal}]\d))(?:[{decimal}]\d+)?"
    pattern = re.compile(rf"[-+]?{digits}(?:[eE][-+]?\d+)?")
    to_python = str.maketrans(decimal, ".", gaps)
    numbers = {
        text: float(form.translate(to_python))
        for text, form in forms.items()
        if pattern.fullmatch(form)
    }
    return {text: number for text, number in numbers.items() if math.isfinite(number)}
