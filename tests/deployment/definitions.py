"""Reading the compose file and the Dockerfile, with no Docker engine."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.processes import environment
from tests.support.programs import require_program

ROOT = Path(__file__).parents[2]
INSTALL_COMPOSE = "micromamba install -c conda-forge docker-compose"


def compose_program():
    plugin = ["docker", "compose"]
    if shutil.which("docker") and not _run(*plugin, "version").returncode:
        return plugin
    standalone = require_program("docker-compose", INSTALL_COMPOSE)
    if _run(standalone, "version", "--short").stdout.startswith("1."):
        pytest.skip(f"docker-compose is version 1. Install a later one: {INSTALL_COMPOSE}")
    return [standalone]


def read_compose(**variables):
    """The file as Compose understands it under these variables."""
    files = ["--file", ROOT / "docker-compose.yml", "--env-file", os.devnull]
    done = _run(*compose_program(), *files, "config", "--format", "json", **variables)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def _run(*command, **variables):
    return subprocess.run(
        command, env=environment(**variables), capture_output=True, text=True, timeout=60
    )


def instructions(service, keyword):
    """The arguments of each such instruction in a service's image, parent stages included."""
    if "build" not in service:
        return []
    build, stages = service["build"], {}
    text = Path(build["context"], build["dockerfile"]).read_text().replace("\\\n", " ")
    for line in text.splitlines():
        word, _, arguments = line.partition(" ")
        if word == "FROM":
            parent, _, name = arguments.split()
            stages[name] = found = list(stages.get(parent, []))
        elif word == keyword:
            found.append(arguments)
    return stages[build["target"]]


def variables(service):
    """What a service's process sees: the image's variables, then the compose file's."""
    pairs = [pair for line in instructions(service, "ENV") for pair in shlex.split(line)]
    return dict(pair.split("=", 1) for pair in pairs) | service.get("environment", {})
