import pytest

from nextpick.util.s3 import open_bucket
from tests.support.bucket import Storage


@pytest.fixture(scope="session")
def storage(tmp_path_factory):
    storage = Storage(tmp_path_factory.mktemp("storage"))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in storage.variables.items():
            patch.setenv(name, value)
        try:
            storage.come()
            yield storage
        finally:
            storage.close()


@pytest.fixture
def files(storage):
    with open_bucket("test") as files:
        return files


@pytest.fixture
def shop_bucket(storage, files, trained):
    """The URL of a registry that is a copy of the shop's folder."""
    files.put(f"{trained[0]}/", url := storage.new_url(), recursive=True)
    return url
