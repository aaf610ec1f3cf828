"""Giving a server another time of day with libfaketime, so that an old log is its present.

The monotonic clock is left alone, because the server's timeouts and periodic tasks read it.
"""

import shutil
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

from nextpick.data.events import EPOCH, SECOND, now_micros

INSTALL_HINT = "sudo apt-get install faketime"


class SteppedClock:
    """A clock that stands still at the time it was last given, to the microsecond."""

    def __init__(self, file: Path, time: int) -> None:
        """A process that is started with `variables` reads `file` whenever it asks for the time."""
        self._file = file
        self.variables = _preload_variables() | {
            "FAKETIME_TIMESTAMP_FILE": str(file),
            "FAKETIME_NO_CACHE": "1",
            "TZ": "UTC",
        }
        self.move_to(time)

    def move_to(self, time: int) -> None:
        """Set the clock. The file is replaced in one step, so that nobody reads half a time."""
        pending = self._file.with_suffix(".pending")
        pending.write_text(f"{EPOCH + timedelta(microseconds=time):%Y-%m-%d %H:%M:%S.%f}")
        pending.replace(self._file)


def running_clock_variables(time: int) -> dict[str, str]:
    """Return the environment variables of a process whose clock shows `time` now, and runs on."""
    return _preload_variables() | {"FAKETIME": f"{(time - now_micros()) // SECOND + 1:+d}"}


def is_faketime_installed() -> bool:
    return shutil.which("faketime") is not None


def _preload_variables() -> dict[str, str]:
    """Load the library directly, since the `faketime` command would not pass signals on."""
    if not is_faketime_installed():
        sys.exit(f"This needs Linux and faketime: {INSTALL_HINT}")
    command = ["faketime", "-m", "-f", "+0", "printenv", "LD_PRELOAD"]
    library = subprocess.check_output(command, text=True).strip()
    return {
        "LD_PRELOAD": library,
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        # With this fix, timed waits end at once, and threads that wait for the GIL spin.
        "FAKETIME_FORCE_MONOTONIC_FIX": "0",
        "NO_FAKE_STAT": "1",
    }
