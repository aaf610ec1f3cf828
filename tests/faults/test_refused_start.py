"""What Compose's trainer tells the services that wait for it."""

import shutil

import pytest

from nextpick.errors import RefusedError
from tests.deployment.definitions import read_compose
from tests.deployment.stack import Stack


@pytest.mark.parametrize(
    ("status", "is_sound", "starts"),
    [
        (RefusedError.exit_status, True, True),
        (RefusedError.exit_status, False, False),
        (2, True, False),
    ],
)
def test_after_a_refusal_the_services_start_only_on_a_sound_version(
    tmp_path, trained, status, is_sound, starts
):
    trainer = read_compose()["services"]["trainer"]
    trainer |= {"command": ["sh", "-c", f"exit {status}"], "depends_on": {}, "environment": {}}
    registry = shutil.copytree(trained[0], tmp_path / "models" / "models")
    if not is_sound:
        next(registry.glob("versions/*/rules.json")).write_text("")
    stack = Stack({"trainer": trainer}, tmp_path)
    stack.up("trainer")
    assert (stack.exit_status("trainer") == 0) == starts, stack.log("trainer")


def test_the_retrainer_runs_its_command_directly():
    assert not read_compose()["services"]["retrainer"].get("entrypoint")
