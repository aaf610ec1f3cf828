"""Measuring a command, and setting figures beside their targets."""

import json
import os
import sys
import time
from contextlib import suppress
from tempfile import TemporaryFile
from typing import Any, NoReturn

import psutil

from nextpick.util.console import text_table

Verdict = tuple[str, str, bool]
"""What is wanted, what was measured, and whether that is enough."""


def measured(*arguments: object, **variables: str) -> tuple[Any, float]:
    """The JSON that Python prints, and the most GB that it and its children held together."""
    command, peak = [sys.executable, *map(str, arguments)], 0
    with TemporaryFile() as output:
        with psutil.Popen(command, stdout=output, env=os.environ | variables) as process:
            while process.poll() is None:
                with suppress(psutil.Error):
                    family = [process, *process.children(recursive=True)]
                    peak = max(peak, sum(each.memory_info().rss for each in family))
                time.sleep(0.25)
        if process.returncode:
            sys.exit(process.returncode)
        output.seek(0)
        return json.load(output), peak / 1e9


def report(verdicts: list[Verdict]) -> NoReturn:
    rows = [(wanted, figure, "yes" if met else "no") for wanted, figure, met in verdicts]
    print(text_table(("target", "measured", "met"), rows))
    sys.exit(not all(met for *_, met in verdicts))
