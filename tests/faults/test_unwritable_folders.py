"""Compiling a kernel where its cache cannot be written. One small kernel stands for all."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from nextpick.kernels.cache import private_folder
from tests.support.processes import environment

KERNEL = """
from nextpick.kernels import compiled

@compiled
def answer():
    return {}
"""
# It prints the kernel's result, and whether the kernel came from the cache.
PROGRAM = "from installed import answer; print(answer(), len(answer.stats.cache_hits))"


@pytest.fixture
def temporary(monkeypatch):
    """A TMPDIR that is as open as /tmp."""
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o1777)
        monkeypatch.setattr(tempfile, "tempdir", name)
        yield folder


@pytest.fixture
def run(tmp_path, temporary):
    """Files stand where the cache folders would be, since permissions do not stop root."""
    for name in ("__pycache__", "home"):
        (tmp_path / name).touch()
    variables = environment(HOME=tmp_path / "home", TMPDIR=temporary, PYTHONDONTWRITEBYTECODE="1")
    for name in ("XDG_CACHE_HOME", "NUMBA_CACHE_DIR"):
        variables.pop(name, None)

    def run(result, before=""):
        (tmp_path / "installed.py").write_text(KERNEL.format(result))
        command = [sys.executable, "-c", before + PROGRAM]
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip(), done.stderr.count("cannot be saved")

    return run


def test_kernels_are_cached_in_a_private_folder_and_run_when_that_is_full(run):
    assert [run(1), run(1)] == [("1 0", 0), ("1 1", 0)]
    assert list(private_folder().rglob("*.nbc"))
    # The cache's index fits in this limit, and the code does not.
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)); "
    assert [run(2, limit), run(2)] == [("2 0", 1), ("2 0", 0)]


def test_a_folder_that_others_can_write_in_is_left_alone(run):
    (folder := private_folder()).chmod(0o777)
    assert run(1) == ("1 0", 1)
    assert not list(folder.iterdir())


@pytest.mark.parametrize("fault", ["link", "owner", "open parent"])
def test_a_folder_that_another_account_could_have_made_is_refused(temporary, monkeypatch, fault):
    folder = private_folder()
    if fault == "link":
        folder.symlink_to(folder.rename(temporary / "elsewhere"))
    elif fault == "owner":
        other_user = os.geteuid() + 1
        folder.rename(temporary / f"nextpick-kernels-{other_user}")
        monkeypatch.setattr(os, "geteuid", lambda: other_user)
    else:
        temporary.chmod(0o777)
    with pytest.raises(PermissionError):
        private_folder()
