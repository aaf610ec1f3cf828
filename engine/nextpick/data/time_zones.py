"""Parses the time zone that follows a time of day, in files and in requests alike."""

import re
from datetime import timedelta

# fmt: off
UTC_OFFSET_HOURS = {
    "Z": 0, "UT": 0, "UTC": 0, "GMT": 0,
    # Europe and Africa
    "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "MET": 1, "MEST": 2, "MEZ": 1, "MESZ": 2,
    "EET": 2, "EEST": 3, "WAT": 1, "CAT": 2, "SAST": 2, "EAT": 3,
    # Asia
    "IDT": 3, "PKT": 5, "ICT": 7, "WIB": 7, "WITA": 8, "WIT": 9, "HKT": 8, "MYT": 8, "PHT": 8,
    "SGT": 8, "JST": 9, "KST": 9,
    # Oceania
    "AWST": 8, "ACST": 9.5, "ACDT": 10.5, "AEST": 10, "AEDT": 11, "CHST": 10, "NZST": 12,
    "NZDT": 13, "HST": -10, "HDT": -9,
    # The Americas
    "AKST": -9, "AKDT": -8, "PDT": -7, "MST": -7, "MDT": -6, "EST": -5, "EDT": -4, "ADT": -3,
    "NST": -3.5, "NDT": -2.5, "ART": -3, "BRT": -3,
}
"""Abbreviations with one meaning. Each is a fixed offset, so `CET` is +01:00 in July too."""
# fmt: on

IANA_ZONE_ALIASES = {"MSK": "Europe/Moscow"}
"""Abbreviations whose offset has changed over the years."""

AMBIGUOUS_ZONES = {
    "AST": {"Atlantic Standard Time": "-04:00", "Arabia Standard Time": "+03:00"},
    "BST": {"British Summer Time": "+01:00", "Bangladesh Standard Time": "+06:00"},
    "CDT": {"Central Daylight Time": "-05:00", "Cuba Daylight Time": "-04:00"},
    "CST": {
        "Central Standard Time": "-06:00",
        "China Standard Time": "+08:00",
        "Cuba Standard Time": "-05:00",
    },
    "GST": {"Gulf Standard Time": "+04:00", "South Georgia Time": "-02:00"},
    "IST": {
        "India Standard Time": "+05:30",
        "Irish Standard Time": "+01:00",
        "Israel Standard Time": "+02:00",
    },
    "PST": {"Pacific Standard Time": "-08:00", "Philippine Standard Time": "+08:00"},
    "SST": {"Singapore Standard Time": "+08:00", "Samoa Standard Time": "-11:00"},
}

OFFSET_PATTERN = re.compile(
    r"""
    (?:GMT|UTC?)?\ ?
    (?P<sign>[-+])(?P<hours>[01]\d|2[0-3]|\d)
    (?::?(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d))?)?
    # A name after an offset adds nothing: `+0100 BST`, `+0100 (BST)`, `+01:00[Europe/London]`.
    (?:\ [A-Z]{3,5}|\ ?\(.*\)|\[.*\])?
    """,
    re.VERBOSE | re.ASCII,
)
ZONE_NAME_PATTERN = re.compile(r"[A-Za-z][\w/+-]{3,}", re.ASCII)
"""Shorter names are left out: DuckDB takes `BST` for Dhaka, and has other aliases like it."""


class AmbiguousZoneError(ValueError):
    """An abbreviation that stands for several zones. The message lists them."""


def parse_zone(text: str) -> timedelta | str | None:
    """Return a zone's offset from UTC, or a name to look up in the IANA database, or else None.

    Raises AmbiguousZoneError for an abbreviation such as `CST`.
    """
    upper = text.upper()
    if upper in UTC_OFFSET_HOURS:
        return timedelta(hours=UTC_OFFSET_HOURS[upper])
    if upper in IANA_ZONE_ALIASES:
        return IANA_ZONE_ALIASES[upper]
    if upper in AMBIGUOUS_ZONES:
        meanings = (f"{name} ({offset})" for name, offset in AMBIGUOUS_ZONES[upper].items())
        raise AmbiguousZoneError(
            f"the time zone {text} is ambiguous: it can mean {' or '.join(meanings)}. "
            f"Replace {text} with the offset that you mean, or with a name such as Europe/London"
        )
    match = OFFSET_PATTERN.fullmatch(upper)
    if match:
        offset = timedelta(
            hours=int(match["hours"]),
            minutes=int(match["minutes"] or 0),
            seconds=int(match["seconds"] or 0),
        )
        return -offset if match["sign"] == "-" else offset
    return text if ZONE_NAME_PATTERN.fullmatch(text) else None


def is_zone(text: str) -> bool:
    """Say whether a text is an offset, a known abbreviation, or a name such as `Europe/London`."""
    upper = text.upper()
    if upper in UTC_OFFSET_HOURS or upper in IANA_ZONE_ALIASES or upper in AMBIGUOUS_ZONES:
        return True
    if OFFSET_PATTERN.fullmatch(upper):
        return True
    return "/" in text and bool(ZONE_NAME_PATTERN.fullmatch(text))
