import pickle
import tarfile
from contextlib import closing

import apsw
import duckdb
import pytest

from nextpick import InputError, formats, load
from nextpick.config.settings import Settings
from nextpick.data.events import DAY
from nextpick.data.ids import stable_hash
from nextpick.registry.archive import EventArchive
from nextpick.registry.manifest import compute_checksums
from nextpick.registry.registry import Registry
from nextpick.storage.checkpoint import Checkpoint
from nextpick.storage.factory import open_impression_store
from nextpick.storage.impressions import TIME_DIGITS
from nextpick.users.identity import IdentityLog
from tests.lasting.specimen import SPECIMENS, ask, parse_answer, sent_by, with_a_crowd
from tests.support import shop
from tests.support.commands import invoke, invoke_json
from tests.support.processes import (
    RedisServer,
    Service,
    free_port,
    nextpick_json,
    wait_until,
)

ALL = sorted(SPECIMENS.glob("*.tar.xz"))


def unpacked(specimen, folder):
    with tarfile.open(specimen) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(params=ALL, ids=lambda path: path.name)
def old(request, tmp_path):
    return unpacked(request.param, tmp_path)


@pytest.fixture
def newest(tmp_path):
    return unpacked(ALL[-1], tmp_path)


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
@pytest.mark.slow
def test_what_was_stored_gives_the_answers_that_it_gave(old, kind):
    with RedisServer(old, "--appendonly", "no") as redis:
        store = redis.url if kind == "redis" else f"sqlite:///{old}/store.sqlite"
        with Service("--home", old, "--config", old / "config.toml", "--store", store) as service:
            assert ask(service) == parse_answer((old / "answers.json").read_text())[kind]
            resent = service.http.post("/events", json=sent_by("early") + sent_by("late"))
    assert resent.json() == {"accepted": 0, "duplicates": 6}


def test_the_lists_that_it_logged_in_redis_can_be_erased(old):
    user_hash = stable_hash("u5")
    with (
        RedisServer(old, "--appendonly", "no") as redis,
        closing(open_impression_store(Settings(store=redis.url))) as log,
    ):
        ids = [impression.id for impression in log.get_by_users([user_hash])]
        log.erase([user_hash], before=int(max(ids)[:TIME_DIGITS], 16) + DAY)
        assert not any(log.get_by_ids(ids))
        assert redis.client.keys(f"*:{user_hash}") == []


def test_its_checkpoint_starts_a_worker_without_the_store(old):
    place = f"127.0.0.1:{free_port()}/0"
    (old / "checkpoint.sqlite").rename(Checkpoint(old, place)._path)
    (old / "store.json").unlink(missing_ok=True)
    with load(old, store=f"redis://{place}") as model:
        assert [model.explain(item).stage for item in ("a0-0", "a0-1")] == ["hidden", "deleted"]


def test_a_new_version_is_made_from_it(old):
    assert invoke_json("index", "--home", old)["promoted"]
    with load(old) as model:
        assert model.explain("made", user="late", paths=["content"], k=100).stage == "listed"


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
@pytest.mark.slow
def test_it_retrains_and_rolls_back_with_its_edits_and_erasures(
    old, kind, tmp_path_factory, request
):
    """One case fits the networks too. The others differ from it only in what was stored."""
    if (request.node.callspec.params["old"], kind) == (ALL[0], "sqlite"):
        run_json = nextpick_json
    else:
        request.getfixturevalue("quick_train")
        run_json = invoke_json
    files = shop.write_files(tmp_path_factory.mktemp("export"), with_a_crowd())
    answers = parse_answer((old / "answers.json").read_text())[kind]
    first = Registry(str(old / "models")).live_version()
    with RedisServer(old, "--appendonly", "no") as redis:
        store = redis.url if kind == "redis" else f"sqlite:///{old}/store.sqlite"
        flags = ("--home", old, "--config", old / "config.toml")
        with Service(*flags, "--store", store) as service:
            trained = run_json("train", *files, *flags, "--store", store, "--steps", 30)
            assert trained["promoted"]
            wait_until(lambda: service.recommend()["model"] == trained["version"])
            assert service.http.get("/users?user=u2").json() == answers["/users?user=u2"]
            assert {"a0-0", "a0-1"}.isdisjoint(service.ids(k=shop.ITEMS))

            invoke("models", "rollback", *flags)
            wait_until(lambda: service.recommend()["model"] == first)
            assert ask(service) == answers


def test_the_newest_specimen_has_today_s_formats(newest):
    registry = Registry(str(newest / "models"))
    assert registry.manifest(registry.live_version()).format == formats.VERSION_FORMAT
    assert registry.pointer().format == formats.POINTER_FORMAT
    (part,) = (registry.backend.local_root / "archive").glob("*.parquet")
    ((found,),) = duckdb.sql(f"SELECT value FROM parquet_kv_metadata('{part}')").fetchall()
    assert int(found) == formats.ARCHIVE_FORMAT
    with closing(apsw.Connection(str(newest / "store.sqlite"))) as store:
        assert store.pragma("user_version") == formats.STORE_FORMAT
    with closing(apsw.Connection(str(newest / "store-impressions.sqlite"))) as impressions:
        assert impressions.pragma("user_version") == formats.IMPRESSION_STORE_FORMAT


def test_a_newer_archive_or_pointer_asks_for_an_upgrade(newest):
    registry = Registry(str(newest / "models"))
    part = (registry.backend.local_root / "archive") / "part-000009.parquet"
    duckdb.sql(f"COPY (SELECT 1) TO '{part}' (KV_METADATA {{nextpick_format: '99'}})")
    with pytest.raises(InputError, match=r"part-000009\.parquet has format 99.*Upgrade"):
        EventArchive(registry.backend).read_user_events("u1", IdentityLog())
    (registry.backend.local_root / "live.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match=r"live\.json has format 99.*Upgrade"):
        registry.live_version()


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_pickle_in_a_version_is_not_run_even_with_the_right_checksums(newest):
    registry = Registry(str(newest / "models"))
    folder, manifest = (
        registry.verified_folder(registry.live_version()),
        registry.manifest(registry.live_version()),
    )
    assert {file.suffix for file in folder.rglob("*.*")} == {".npy", ".json", ".onnx", ".faiss"}
    (folder / "paths/ties.npy").write_bytes(pickle.dumps(Touch(newest / "ran")))
    manifest.model_copy(update={"checksums": compute_checksums(folder)}).write(folder)
    with pytest.raises(InputError, match="Cannot open"):
        load(newest)
    assert not (newest / "ran").exists()
