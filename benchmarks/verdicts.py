"""What the benchmarks share: measuring a command, and printing results beside their targets."""

import json
import os
import sys
import time
from contextlib import suppress
from tempfile import TemporaryFile
from typing import Any, NamedTuple, NoReturn

import psutil

from nextpick.util.console import text_table

MEMORY_POLL_SECONDS = 0.25


class Verdict(NamedTuple):
    """One line of a benchmark's table: a target, what was measured, and whether that is enough."""

    target: str
    measured: str
    is_met: bool


def run_and_measure(*arguments: object, **variables: str) -> tuple[Any, float]:
    """Run Python with these arguments and environment variables, and exit if it fails.

    Return the JSON that it prints, and the most GB that it and its children held together.
    """
    command = [sys.executable, *map(str, arguments)]
    peak_bytes = 0
    with TemporaryFile() as output:
        with psutil.Popen(command, stdout=output, env=os.environ | variables) as process:
            while process.poll() is None:
                with suppress(psutil.Error):
                    processes = [process, *process.children(recursive=True)]
                    resident_bytes = sum(member.memory_info().rss for member in processes)
                    peak_bytes = max(peak_bytes, resident_bytes)
                time.sleep(MEMORY_POLL_SECONDS)
        if process.returncode:
            sys.exit(process.returncode)
        output.seek(0)
        return json.load(output), peak_bytes / 1e9


def report_and_exit(verdicts: list[Verdict]) -> NoReturn:
    """Print the verdicts as a table, and exit with status 1 if any target is missed."""
    rows = [(target, measured, "yes" if is_met else "no") for target, measured, is_met in verdicts]
    print(text_table(("target", "measured", "met"), rows))
    all_met = all(verdict.is_met for verdict in verdicts)
    sys.exit(0 if all_met else 1)
