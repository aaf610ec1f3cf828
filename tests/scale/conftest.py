import pytest

from nextpick.util.s3 import open_bucket


@pytest.fixture
def files(storage):
    with open_bucket("test") as files:
        return files


@pytest.fixture
def shop_bucket(storage, files, trained):
    """The URL of a registry that is a copy of the shop's folder."""
    files.put(f"{trained[0]}/", url := storage.new_url(), recursive=True)
    return url
