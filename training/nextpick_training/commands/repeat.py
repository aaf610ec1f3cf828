"""Repeating a run, for `train --every`."""

import re
import time
import traceback
from collections.abc import Callable
from itertools import count

from nextpick.errors import InputError, NextpickError, StoreUnavailableError
from nextpick.util.console import note, warn

SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
MAX_INTERVAL_DAYS = 366


def parse_interval(interval: str) -> float:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd])", interval.strip().lower())
    seconds = float(found[1]) * SECONDS_PER_UNIT[found[2]] if found else 0
    if not 1 <= seconds <= MAX_INTERVAL_DAYS * SECONDS_PER_UNIT["d"]:
        raise InputError(
            f"--every {interval!r} is not a time from a second to a year. "
            "Write a number with s, m, h or d, such as 30m or 6h."
        )
    return seconds


def run_repeatedly(run: Callable[[], None], seconds: float) -> None:
    """Starts are `seconds` apart. Only bad input to the first run ends it."""
    for turn in count():
        due = time.monotonic() + seconds
        try:
            run()
        except (NextpickError, OSError) as error:
            if turn == 0 and isinstance(error, InputError | StoreUnavailableError):
                raise
            warn(f"This run failed, and the next will try again: {error}")
        except Exception:
            note(traceback.format_exc())
        note(f"The next run starts in {(wait := max(due - time.monotonic(), 0)):,.0f} s")
        time.sleep(wait)
