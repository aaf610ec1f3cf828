"""What the Makefile decides, with a pip that only records how it is called."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.deployment.definitions import ROOT
from tests.support.programs import require_program

RECORDER = '#!/bin/sh\necho "${0##*/} $*" >> calls\n'


@pytest.fixture
def make(tmp_path):
    program = require_program("make", "sudo apt-get install make")
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)

    def run(*arguments):
        (tmp_path / "calls").write_text("")
        done = subprocess.run(
            [program, *arguments],
            cwd=tmp_path,
            env={"PATH": os.environ["PATH"]},
            capture_output=True,
            text=True,
        )
        return done, (tmp_path / "calls").read_text().splitlines()

    return run


@pytest.fixture
def calls(make, tmp_path):
    for name in ("python", "pip", "nextpick", "pytest"):
        write_program(tmp_path / ".venv" / "bin" / name, RECORDER)

    def run(*arguments, system="Linux"):
        done, made = make(f"SYSTEM={system}", *arguments)
        assert done.returncode == 0, done.stderr
        return made

    return run


def write_program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def position(calls, text):
    return [text in call for call in calls].index(True)


def test_on_linux_cpu_torch_is_installed_before_the_project_can_ask_for_any(calls):
    made = calls("demo")
    assert position(made, "+cpu") < position(made, ".[train]")
    assert all("-c constraints.txt" in call for call in made if "pip install" in call)


def test_pytorchs_index_is_used_when_pip_has_no_cpu_build(calls, tmp_path):
    refuse = 'case "$*" in *+cpu) exit 1;; esac\n'
    write_program(tmp_path / ".venv" / "bin" / "python", RECORDER + refuse)
    made = calls("demo")
    assert position(made, "download.pytorch.org/whl/cpu") < position(made, ".[train]")


def test_macos_takes_plain_torch(calls):
    assert not any("+cpu" in call for call in calls("demo", system="Darwin"))


def test_a_second_run_installs_nothing(calls):
    calls("test")
    assert calls("demo", "PORT=9000") == ["nextpick demo --home nextpick-demo --port 9000"]
    assert not any("pip install" in call for call in calls("test", "test-fast"))


def test_torch_and_lightgbm_are_each_tested_in_a_process_of_their_own(calls):
    rest, *apart = (call for call in calls("test") if call.startswith("pytest"))
    assert "--ignore-glob tests/with_*" in rest
    assert sorted(call.split()[-1] for call in apart) == ["tests/with_lightgbm", "tests/with_torch"]


def test_cuda_torch_comes_when_asked_for_and_stays(calls):
    assert any("torch===" in call for call in calls("demo", "TORCH=cuda"))
    assert calls("demo") == ["nextpick demo --home nextpick-demo"]
    assert any("+cpu" in call for call in calls("demo", "TORCH=cpu"))


@pytest.mark.parametrize(
    ("fault", "cure"),
    [
        ("sys.version_info = (3, 10)", "Python 3.11 to 3.14"),
        ("sys.version_info = (3, 15, 0)", "Python 3.11 to 3.14"),
        ("sys.modules['ensurepip'] = None", "apt-get install python3-venv"),
    ],
)
def test_an_unfit_python_is_refused_with_the_cure(make, tmp_path, fault, cure):
    script = f'#!/bin/sh\nexec "{sys.executable}" -c "import sys; {fault}; $2"\n'
    done, _ = make("demo", f"PYTHON={write_program(tmp_path / 'python', script)}")
    assert done.returncode != 0
    assert cure in done.stderr
    assert not (tmp_path / ".venv").exists()
