"""Stages run in forked children of a server, and their failures reach the user."""

import os
import sys

import psutil
import pytest

from nextpick.config.settings import Settings
from nextpick.errors import InputError, NextpickError
from nextpick.stages.runner import StageRunner
from nextpick.stages.workspace import RunPlan, Workspace

pytestmark = pytest.mark.slow

STAGES = """
import os, signal, sys
from nextpick.errors import InputError

loaded = []

def load_shared():
    loaded.append("shared")

def load_library():
    loaded.append("library")

def load_missing():
    import no_such_library

def report(workspace):
    with workspace.edit_metadata() as metadata:
        metadata.loaded = list(loaded)
    loaded.append("a stage")

def refuse(workspace):
    raise InputError("The file is empty.")

def crash(workspace):
    raise ZeroDivisionError

def die(workspace):
    os.kill(os.getpid(), signal.SIGKILL)

def kill_server(workspace):
    os.kill(os.getppid(), signal.SIGKILL)
"""
NAMES = ["report", "refuse", "crash", "die", "kill_server"]
LIBRARIES = {"big": "made_up_stages:load_library", "missing": "made_up_stages:load_missing"}


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    (tmp_path / "made_up_stages.py").write_text(STAGES)
    metadata = tmp_path / "made_up_stages-1.dist-info"
    metadata.mkdir()
    lines = [f"{name} = made_up_stages:{name}" for name in NAMES]
    (metadata / "entry_points.txt").write_text("\n".join(["[nextpick.stages]", *lines]))
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), *sys.path]))
    workspace = Workspace(tmp_path)
    workspace.initialise(RunPlan(settings=Settings()))
    return workspace


def test_each_stage_starts_from_its_own_server_s_imports_and_no_process_is_left(workspace):
    before = set(psutil.Process().children(recursive=True))
    found = []
    with StageRunner("made_up_stages:load_shared", LIBRARIES) as runner:
        for library in (None, "big", "big", "missing", None):
            runner.run(workspace, "report", library=library)
            found.append(workspace.read_metadata().loaded)
        servers = set(psutil.Process().children(recursive=True)) - before
    with_library = ["shared", "library"]
    assert found == [["shared"], with_library, with_library, ["shared"], ["shared"]]
    assert [server.is_running() for server in servers] == [False] * 3


@pytest.mark.parametrize(
    ("stage", "error", "message"),
    [
        ("refuse", InputError, "The file is empty"),
        ("crash", NextpickError, "The crash stage failed"),
        ("die", NextpickError, "ended by signal 9"),
        ("kill_server", NextpickError, "The kill_server stage failed"),
    ],
)
def test_a_failure_becomes_an_error_that_names_its_cause(workspace, stage, error, message):
    with StageRunner(None, LIBRARIES) as runner, pytest.raises(error, match=message):
        runner.run(workspace, stage, library="big")
