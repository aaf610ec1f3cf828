"""Numbers written with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Collection

from nextpick.terminal import warn
from nextpick_training.reading.source import Source, quoted

NO_NUMBER = frozenset({"na", "n/a", "#n/a", "nan", "null", "none", "-", "\\n"})
"""How exports write a missing number. As IDs and labels, these words stay what they are."""


def parse_numbers(source: Source, name: str, texts: Collection[str]) -> dict[str, float]:
    """Those of a column's values that are numbers, under the decimal mark that fits the most."""
    with_point = _parse(texts, decimal=".", thousands=",")
    example = next((text for text in texts if "," in text), None)
    if example is None:
        return with_point
    with_comma = _parse(texts, decimal=",", thousands=".")
    if len(with_point) != len(with_comma):
        return max(with_point, with_comma, key=len)
    numbers = with_comma if source.delimiter == ";" else with_point
    if example in numbers:
        warn(
            f"{source.path}: {quoted(example)} in {quoted(name)} is read as "
            f"{numbers[example]:.15g}. If that is wrong, write the column with decimal points "
            "and no thousands separators."
        )
    return numbers


def not_numbers(texts: Collection[str], numbers: Collection[str]) -> list[str]:
    return [text for text in texts if text not in numbers and text.lower() not in NO_NUMBER]


def _parse(texts: Collection[str], decimal: str, thousands: str) -> dict[str, float]:
    gaps = f"{thousands} '\xa0\u202f"
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{gaps}]\d{{3}})+"
    pattern = re.compile(rf"[-+]?(?:{whole}|(?=[{decimal}]\d))(?:[{decimal}]\d+)?(?:[eE][-+]?\d+)?")
    to_python = str.maketrans(decimal, ".", gaps)
    numbers = {text: float(text.translate(to_python)) for text in texts if pattern.fullmatch(text)}
    return {text: number for text, number in numbers.items() if math.isfinite(number)}
