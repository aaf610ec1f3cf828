"""The versions of Python and of libraries that the project says it works with."""

import tomllib
from importlib.metadata import version

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.deployment.definitions import ROOT

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PROJECT = PYPROJECT["project"]


def test_the_lock_pins_every_requirement_to_a_version_that_it_allows():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = [Requirement(line) for line in lines if not line.startswith("#")]
    assert {clause.operator for pin in pins for clause in pin.specifier} == {"=="}

    locked = {pin.name: clause.version for pin in pins for clause in pin.specifier}
    extras = [each for extra in PROJECT["optional-dependencies"].values() for each in extra]
    backend = PYPROJECT["build-system"]["requires"]
    for wanted in map(Requirement, [*PROJECT["dependencies"], *extras, *backend]):
        pinned = locked.get(canonicalize_name(wanted.name))
        assert pinned, f"{wanted} is not locked. Run `make lock`."
        assert pinned in wanted.specifier, f"{wanted} is locked at {pinned}. Run `make lock`."


@pytest.mark.parametrize("name", ["numba", "redis", "uvicorn", "uvloop"])
def test_a_library_whose_internals_are_used_may_not_move_to_a_breaking_release(name):
    [wanted] = (each for each in map(Requirement, PROJECT["dependencies"]) if each.name == name)
    tested = Version(version(name))
    breaking = f"{tested.major + 1}" if tested.major else f"0.{tested.minor + 1}"
    assert breaking not in wanted.specifier


def test_pip_the_makefile_and_the_readme_allow_the_same_pythons():
    allowed = SpecifierSet(PROJECT["requires-python"])
    lowest, *_, highest = (minor for minor in range(100) if f"3.{minor}" in allowed)
    makefile = (ROOT / "Makefile").read_text()
    assert f"(3, {lowest}) <= sys.version_info < (3, {highest + 1})" in makefile
    for text in (makefile, (ROOT / "README.md").read_text()):
        assert f"Python 3.{lowest} to 3.{highest}" in text
