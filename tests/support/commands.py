"""The command line in the test's own process, which saves the seconds that a new one takes.

It cannot serve or fit a network. A test of those, or of processes, uses `processes.nextpick`.
"""

import json
import os
import sys
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from importlib.metadata import entry_points
from io import BytesIO, TextIOWrapper
from subprocess import CompletedProcess
from unittest.mock import patch

import pytest

from nextpick.cli import root
from nextpick.stages import runner
from nextpick_index import command as index_command
from nextpick_training.pipeline import run
from tests.support.processes import environment

STAGE_RUNNING_MODULES = (run, runner, index_command)


class InProcessRunner(runner.StageRunner):
    """Runs stages in the test's own process, and starts no server."""

    def __init__(self, *_):
        self._import_seconds = 0.0

    def __exit__(self, *_):
        pass

    def _run_in_child(self, workspace, stage, library):
        assert library is None, f"{library} can crash beside faiss, and needs a real process"
        entry_points(group="nextpick.stages")[stage].load()(workspace)
        return 0


def invoke(*args, status=0, **variables):
    """Run a command to its end, and check its exit status and that it shows no traceback."""
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, environment(**variables), clear=True))
        stack.enter_context(patch.object(sys, "argv", ["nextpick", *map(str, args)]))
        # `main` would otherwise change pytest's own signal handlers and garbage collector.
        stack.enter_context(patch.object(root, "signal"))
        stack.enter_context(patch.object(root, "gc"))
        for module in STAGE_RUNNING_MODULES:
            stack.enter_context(patch.object(module, "StageRunner", InProcessRunner))
        stdout = stack.enter_context(redirect_stdout(_capturing_stream()))
        stderr = stack.enter_context(redirect_stderr(_capturing_stream()))
        with pytest.raises(SystemExit) as ended:
            root.main()
    done = CompletedProcess(args, ended.value.code, _text_of(stdout), _text_of(stderr))
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def invoke_json(*args, **variables):
    return json.loads(invoke(*args, "--json", **variables).stdout)


def _capturing_stream():
    """Commands write both text and bytes."""
    return TextIOWrapper(BytesIO(), encoding="utf-8", write_through=True)


def _text_of(stream):
    return stream.buffer.getvalue().decode()
