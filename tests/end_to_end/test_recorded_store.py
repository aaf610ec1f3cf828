"""A command that is given another store than the service's is refused."""

import shutil
from contextlib import closing

import pytest

from nextpick import InputError, load
from nextpick.config.settings import Settings
from nextpick.storage.factory import open_store
from tests.support.commands import invoke
from tests.support.processes import RedisServer, Service

PASSWORD = "a-secret-word"


def test_commands_must_use_the_store_that_is_served(home, tmp_path, shop_files):
    out = tmp_path / "mailing.csv"
    with RedisServer(tmp_path, "--requirepass", PASSWORD) as redis:
        address = f"127.0.0.1:{redis.port}/0"
        with Service("--home", home, "--store", f"redis://:{PASSWORD}@{address}"):
            pass
        for command in (["recommend", "--all", "--out", out], ["index"], ["train", shop_files[0]]):
            said = invoke(*command, "--home", home, status=2).stderr
            assert f"redis://{address}" in said
            assert f"sqlite:///{home}/store.sqlite" in said
        assert not out.exists()
        assert not (home / "store.sqlite").exists()
        files = [path for path in home.iterdir() if path.is_file()]
        assert not any(PASSWORD.encode() in path.read_bytes() for path in files)

        with pytest.raises(InputError, match="--store"):
            load(home, store=f"redis://:{PASSWORD}@127.0.0.1:{redis.port}/1")
        load(home, store=f"redis://:{PASSWORD}@localhost:{redis.port}").close()


def test_copy_store_records_the_new_store_and_the_home_may_move(home, tmp_path):
    with closing(open_store(Settings(home=home))) as store:
        store.set_attributes({"u": {"age": 3}})
    invoke("copy-store", "--home", home, "--to", f"sqlite:///{home}/new.sqlite")
    moved = shutil.copytree(home, tmp_path / "moved")
    with pytest.raises(InputError, match=f"sqlite:///{moved}/new.sqlite"):
        load(moved)
    load(moved, store=f"sqlite:///{moved}/new.sqlite").close()
