"""Repeats a training run at an interval, for `train --every`."""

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
    """Return the seconds in an interval such as `30m` or `6h`."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd])", interval.strip().lower())
    seconds = 0.0
    if match:
        amount, unit = match.groups()
        seconds = float(amount) * SECONDS_PER_UNIT[unit]
    if not 1 <= seconds <= MAX_INTERVAL_DAYS * SECONDS_PER_UNIT["d"]:
        raise InputError(
            f"--every {interval!r} is not a time from a second to a year. "
            "Write a number with s, m, h or d, such as 30m or 6h."
        )
    return seconds


def run_repeatedly(run: Callable[[], None], seconds: float) -> None:
    """Call `run` for ever, with its starts `seconds` apart.

    A failed run is reported, and the next one tries again. Only bad input or an unavailable store
    in the first run ends the loop, because that suggests a mistake in the command.
    """
    for run_index in count():
        next_start = time.monotonic() + seconds
        try:
            run()
        except (NextpickError, OSError) as error:
            if run_index == 0 and isinstance(error, InputError | StoreUnavailableError):
                raise
            warn(f"This run failed, and the next will try again: {error}")
        except Exception:
            note(traceback.format_exc())
        wait_seconds = max(next_start - time.monotonic(), 0)
        note(f"The next run starts in {wait_seconds:,.0f} s")
        time.sleep(wait_seconds)
