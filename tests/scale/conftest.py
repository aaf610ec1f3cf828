from contextlib import contextmanager

import pytest

from nextpick.util.s3 import SHORT_TIMEOUTS, open_bucket

PATIENT_TIMEOUTS = SHORT_TIMEOUTS | {"connect_timeout": 60, "read_timeout": 60}


@pytest.fixture(autouse=True)
def patient_bucket(monkeypatch):
    """A pause of a busy machine must not pass for an outage, in which old copies are used."""
    monkeypatch.setattr("nextpick.util.s3.SHORT_TIMEOUTS", PATIENT_TIMEOUTS)


@pytest.fixture
def frozen_storage(storage):
    """A block in which the storage hangs, and the product's own timeouts apply."""

    @contextmanager
    def frozen():
        with pytest.MonkeyPatch.context() as patch, storage.frozen():
            patch.setattr("nextpick.util.s3.SHORT_TIMEOUTS", SHORT_TIMEOUTS)
            yield

    return frozen


@pytest.fixture
def files(storage):
    with open_bucket("test") as files:
        return files


@pytest.fixture
def shop_bucket(storage, files, trained):
    """The URL of a registry that is a copy of the shop's folder."""
    files.put(f"{trained[0]}/", url := storage.new_url(), recursive=True)
    return url
