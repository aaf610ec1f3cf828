"""The ways to write a time, as patterns that both Python and DuckDB understand.

Files are read in SQL and requests in Python. Both use these, so that they agree on every time.
"""

NUMBER = r"-?\d+([.,]\d+)?(e\+?\d+)?"
MIN_EPOCH_MILLISECONDS = 10**11
MIN_EPOCH_MICROSECONDS = 10**14
MIN_EPOCH_NANOSECONDS = 10**17
"""An epoch number's unit is told by its size. Each of these is a day in March 1973."""

COMPACT_YEAR = r"(?:19|20|21)\d\d|9999"
"""Digits that start so are a date, such as 20190616. Many exports write 99991231 for "no end"."""

ISO_DATE = r"\d{4}-\d\d-\d\d"
ISO_CLOCK = r"[T ](?:[01]\d|2[0-3]):\d\d(?::\d\d(?:\.\d+)?)?"
SHORT_DATE = r"^(\d\d?)([-/.])(\d\d?)[-/.](\d{4}|\d\d)\b"
"""A date that starts with its day or its month."""

UP_TO_ZONE = r"^.*?\d:\d\d?(?::\d\d?(?:\.\d+)?)?(?: ?[AaPp][Mm]\b)?"
"""A date with its time of day. Whatever follows is the zone."""

REWRITES = (
    # Browsers and phones put a no-break space before the hour or the AM.
    ("[ \t\xa0\u202f]{2,}|[\t\xa0\u202f]", " "),
    (r"^ | $", ""),
    ("\u2212", "-"),
    # Fri, 5 Jan 2024
    (r"(?i)^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", ""),
    # Jan 5 09:00:00 CET 2024, as Unix's `date` and Java write it
    (r"^([A-Za-z]{3} \d\d?) (\d\d?:.*) (\d{4})$", r"\1 \3 \2"),
    # January 5, 2024
    (r"^([A-Za-z]+ \d\d?),", r"\1"),
    # 2024/1/5
    (r"^(\d{4})[./](\d\d?)[./]", r"\1-\2-"),
    # 20240105T090000
    (r"^(\d{8})T(\d\d)(\d\d)(\d\d)", r"\1 \2:\3:\4"),
    (r"^(\d{4})(\d\d)(\d\d)([ ,T])", r"\1-\2-\3\4"),
    # What stands between the date and the time of day
    (r"(\d)(?:[Tt]|, |,? at )(\d\d?:)", r"\1 \2"),
    # 09:00:00,5 and fractions finer than a microsecond
    (r"(:\d\d),(\d)", r"\1.\2"),
    (r"(:\d\d\.\d{6})\d+", r"\1"),
    # 9:00AM
    (r"(\d)([AaPp][Mm])\b", r"\1 \2"),
)
"""Replacements that are made in this order, and leave only a few spellings to be parsed."""
