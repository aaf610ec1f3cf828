import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest
from filelock import Timeout

from nextpick import InputError, NextpickError, StoreUnavailableError
from nextpick.config.settings import Settings
from nextpick.registry import leases
from nextpick.registry import s3 as bucket
from nextpick.registry.archive import EventArchive
from nextpick.registry.registry import Registry
from nextpick.runtime.runtime import open_runtime
from nextpick.runtime.users import erase_user, read_user
from nextpick_training.ingest.dataset import read_dataset
from nextpick_training.ingest.sources import choose_input_sources
from tests.engine.registry.test_registry import publish
from tests.support import shop
from tests.support.commands import invoke, invoke_json
from tests.support.load import NO_SHEDDING, Load, publish_copy
from tests.support.processes import Service, wait_until


@pytest.fixture
def machines(storage, tmp_path):
    url = storage.new_url()
    return [Registry(url, tmp_path / name) for name in "abc"]


def test_what_one_machine_publishes_another_promotes_rolls_back_and_prunes(machines):
    one, other, _ = machines
    names = [publish(one) for _ in range(3)]
    held = other.lock_version(names[0])
    assert [other.promote(names[1]), one.promote(names[2])] == [True, True]
    assert (other.rollback(), len(other.load_catalogue().items)) == (names[1], 0)
    assert one.prune(keep=1) == names[:1]
    assert other.version_names() == names[1:]
    assert (held.folder / "part/weights").read_text() == "1 2 3"
    with pytest.raises(InputError, match="There is no version"):
        other.promote(names[0])


def test_a_damaged_object_is_refused_by_name_and_a_damaged_copy_is_fetched_again(machines, files):
    one, other, third = machines
    (other.verified_folder(name := publish(one)) / "part/weights").write_text("1")
    assert (other.verified_folder(name) / "part/weights").read_text() == "1 2 3"
    files.pipe_file(url := f"{one.url}/versions/{name}/part/weights", b"1 2 4")
    with pytest.raises(InputError, match=f"{url} is missing or damaged"):
        third.lock_version(name)


def test_an_unfinished_upload_is_no_version_and_is_swept_when_old(machines, files):
    one, parts = machines[0], ["20200101-000000-0", "29990101-000000-0"]
    files.pipe({f"{one.url}/versions/{name}/part": b"x" for name in parts})
    assert [publish(one)] == one.version_names()
    one.prune(keep=1)
    assert [files.exists(f"{one.url}/versions/{name}/part") for name in parts] == [False, True]


def test_copies_that_nobody_holds_make_room(machines, monkeypatch):
    monkeypatch.setattr(bucket, "UNUSED_COPY_SECONDS", -1)
    one, other, _ = machines
    names = [publish(one) for _ in range(3)]
    held, *_ = (
        other.lock_version(names[0]),
        other.verified_folder(names[1]),
        other.verified_folder(names[2]),
    )
    assert sorted(each.name for each in held.folder.parent.iterdir()) == names[::2]


def test_a_lock_has_one_owner_among_machines(machines, files):
    def count_up(registry):
        for _ in range(4):
            with registry.backend.lock("test.lock"):
                files.pipe_file(counter, files.cat_file(counter) + b"x")

    files.pipe_file(counter := f"{machines[0].url}/counter", b"x")
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(count_up, machines))
    assert len(files.cat_file(counter)) == 13


def test_an_abandoned_lock_is_taken_and_its_old_owner_writes_nothing(machines, monkeypatch):
    one, other, _ = machines
    monkeypatch.setattr(leases, "RENEW_SECONDS", 1000)
    with one.training_lock():
        with pytest.raises(Timeout), other.backend.lock("train.lock", timeout=0):
            pass
        monkeypatch.setattr(leases, "ABANDONED_SECONDS", 0.1)
        with other.training_lock(), pytest.raises(NextpickError, match="another took"):
            publish(one)
    assert other.version_names() == []


def test_training_archives_in_the_bucket_and_another_machine_erases_there(
    storage, tmp_path, shop_files, quick_train, open_site,
):  # fmt: skip
    places = {"registry": storage.new_url(), "store": f"sqlite:///{tmp_path}/store.sqlite"}
    quick_train(home=tmp_path / "a", items=shop_files[2], **places)
    site = open_site(home=tmp_path / "b", **places)
    site.send(*({"user": user, "item": "a1-1", "request_id": "r"} for user in "uv"))
    runs = [quick_train(home=tmp_path / home, keep_versions=1, **places) for home in "cd"]
    assert sum(run["trimmed"] for run in runs) == runs[1]["data"]["events"] == 2
    wait_until(
        lambda: site.runtime.reload_if_changed() or site.recommend().model == runs[1]["version"]
    )
    assert [event.request_id for event in read_user(site.runtime, "u").events] == ["r"]
    erase_user(site.runtime, "u")
    assert [
        user for user, _ in EventArchive(site.runtime.registry.backend).iter_events_by_user()
    ] == ["v"]


def test_input_in_a_bucket_reads_as_the_same_files_here(storage, files, shop_files, tmp_path):
    url, rows = storage.new_url(), shop.events()
    for place, part in enumerate((rows[:1000], rows[1000:])):
        file = shop.write_csv(tmp_path / "part.csv", ["user", "item", "timestamp"], part)
        files.put_file(str(file), f"{url}/events/{place}.csv")
    files.put_file(str(shop_files[2]), f"{url}/items.csv")
    remote = invoke_json("inspect", f"{url}/events/*.csv", "--items", f"{url}/items.csv")
    assert remote == invoke_json("inspect", *shop_files[:3])
    sources = choose_input_sources([type(tmp_path)(f"{url}/none.csv")], Settings())
    with pytest.raises(InputError, match=f"There is nothing at {url}/none.csv"):
        read_dataset(sources, Settings())


def test_shards_in_a_bucket_together_equal_a_single_run(shop_bucket, files, tmp_path):
    flags = "recommend", "--all", "--home", tmp_path, "--registry", shop_bucket, "--out"
    whole = invoke_json(*flags, tmp_path / "whole.jsonl")
    parts = [
        invoke_json(*flags, f"{shop_bucket}/out/{n}.parquet", "--shard", f"{n}/3") for n in range(3)
    ]
    assert sum(part["users"] for part in parts) == whole["users"] > max(p["users"] for p in parts)
    files.get(f"{shop_bucket}/out/", str(tmp_path / "out"), recursive=True)
    found = duckdb.sql(f"FROM '{tmp_path}/out/*.parquet' ORDER BY 1, 2").fetchall()
    lines = (tmp_path / "whole.jsonl").read_text().splitlines()
    expected = [tuple(json.loads(line).values()) for line in lines]
    assert [row[:3] for row in found] == [row[:3] for row in expected]
    assert [row[3] for row in found] == pytest.approx([row[3] for row in expected], rel=1e-4)
    assert "a bucket that exists" in invoke(*flags, "s3://none/x.csv", status=2).stderr
    assert "0/4 to 3/4" in invoke(*flags, "x.csv", "--shard", "4/4", status=2).stderr


def test_a_start_between_a_new_pointer_and_its_version_needs_no_bucket(
    frozen_storage, shop_bucket, tmp_path
):
    settings = Settings(registry=shop_bucket, home=tmp_path / "replica")
    with open_runtime(settings) as live:
        old, publisher = live.state.version.name, Registry(shop_bucket, tmp_path / "publisher")
    publisher.promote(new := publish_copy(publisher))
    assert Registry.from_settings(settings).live_version() == new
    with frozen_storage(), open_runtime(settings, serving=True) as live:
        assert (live.state.version.name, live.refused_target.version) == (old, new)


def test_publishing_waits_for_a_bucket_that_is_briefly_away(storage, machines, caplog):
    one, other, _ = machines
    storage.go_away()
    with ThreadPoolExecutor(1) as pool:
        publishing = pool.submit(publish, one)
        wait_until(lambda: "Trying again" in caplog.text or publishing.done())
        storage.come()
    assert [publishing.result()] == other.version_names()


def test_a_replica_serves_and_restarts_while_the_bucket_is_away(storage, shop_bucket, tmp_path):
    flags, publisher = ("--registry", shop_bucket), Registry(shop_bucket, tmp_path / "publisher")
    with (
        Service(*flags, "--home", tmp_path / "a", **NO_SHEDDING) as service,
        Load(service, 30) as reads,
    ):
        storage.go_away()
        assert service.http.get("/models").status_code == 503
        with pytest.raises(StoreUnavailableError, match="AWS_ENDPOINT_URL"):
            publisher.version_names()
        shutil.copytree(tmp_path / "a", tmp_path / "restarted")
        with Service(*flags, "--home", tmp_path / "restarted") as restarted:
            assert restarted.recommend(user="u1")["personalized"]
        storage.come()
        publisher.promote(new := publish_copy(publisher))
        wait_until(lambda: service.recommend()["model"] == new)
    assert {(each.status, *each.answer["degraded"]) for each in reads.outcomes} == {(200,)}
