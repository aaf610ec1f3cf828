"""Contexts on their way from files and the store, through the archive, into a version."""

from contextlib import closing
from dataclasses import replace

import duckdb
import pytest

from nextpick.config.settings import Settings
from nextpick.data.events import SECOND
from nextpick.registry.archive import EventArchive
from nextpick.registry.registry import Registry
from nextpick.registry.version import Version
from nextpick.stages.cleanup import clean_up_after_run
from nextpick.storage.base import Event
from nextpick.storage.factory import open_store
from nextpick.users.identity import IdentityLog
from nextpick_training.ingest.sources import choose_input_sources
from nextpick_training.pipeline.sources import read_export
from nextpick_training.pipeline.training_input import load_training_input
from tests.support import shop
from tests.support.processes import nextpick
from tests.support.traces import files_with

GERMANY = ("country", "de")
PHONE = ("device", "phone")


class Site:
    def __init__(self, folder):
        self.file = folder / "events.csv"
        self.settings = Settings(home=folder / "home", context_col=["country"])
        self.registry = Registry.from_settings(self.settings)
        self.archive = EventArchive(self.registry.backend)
        self.store = open_store(self.settings)

    def send(self, users, item, *context):
        events = [Event(user, f"{user}-{item}", item, shop.START * SECOND) for user in users]
        self.store.add_events([event._replace(context=context) for event in events])

    def export(self, rows):
        lines = [",".join(map(str, row)) for row in rows]
        self.file.write_text("\n".join(["user,item,time,country", *lines]))
        sources = choose_input_sources([self.file], self.settings)
        return read_export(sources, self.registry, self.settings)

    def join(self, base_data):
        return load_training_input(base_data, self.store, self.registry, self.settings)


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    with closing(site.store):
        yield site


def users(start, stop):
    return [f"u{number}" for number in range(start, stop)]


def contexts_of(data):
    log = data.events
    pairs = zip(data.users.ids.ids(log.users), data.items.ids.ids(log.items), strict=True)
    return {pair: log.event_context(event) for event, pair in enumerate(pairs)}


def test_rows_and_live_events_keep_their_contexts_through_matches_and_merges(site):
    export = site.export([(user, "a", shop.START, "DE") for user in users(0, 12)])
    site.send(users(0, 5), "a", ("country", "fr"), PHONE)
    site.send(users(5, 12), "b", PHONE, ("zip", "10115"))
    site.store.merge_or_erase_user("u11", "account")
    joined = site.join(export)

    assert joined.matched_live_events == 5
    others = [*users(5, 11), "account"]
    assert contexts_of(joined.data) == {
        **{(user, "a"): (GERMANY, PHONE) for user in users(0, 5)},
        **{(user, "a"): (GERMANY,) for user in others},
        **{(user, "b"): (PHONE,) for user in others},
    }
    assert "10115" not in repr(joined.data.events.contexts)


def test_a_value_that_gains_its_users_over_several_runs_is_learned(site):
    export = site.export([("first", "a", shop.START, "")])
    site.send(users(0, 6), "b", GERMANY)
    first = site.join(export)
    assert not first.data.events.contexts

    site.store.merge_or_erase_user("u0", "account")
    site.send(users(6, 10), "b", GERMANY)
    second = site.join(replace(export, data=first.data, watermark=first.watermark))
    expected = {(user, "b"): (GERMANY,) for user in ["account", *users(1, 10)]}
    assert contexts_of(second.data) == {("first", "a"): (), **expected}


def test_archive_parts_without_contexts_are_read_alone_and_beside_newer_ones(site):
    old = Event("ann", "1", "a", 1)
    site.archive.add([old], 0, [])
    (part,) = (site.registry.backend.local_root / "archive").glob("*.parquet")
    with duckdb.connect() as connection:
        connection.execute(f"CREATE TABLE old AS SELECT * EXCLUDE (context) FROM '{part}'")
        connection.execute(f"COPY old TO '{part}' (KV_METADATA {{nextpick_format: '1'}})")
    assert list(site.archive.iter_events_by_user()) == [("ann", [old])]
    assert site.archive.read_contexts(1).contexts == []

    new = Event("ann", "2", "b", 2, context=(GERMANY, PHONE))
    assert site.archive.add([old, new], 0, []) == 1
    assert list(site.archive.iter_events_by_user()) == [("ann", [old, new])]
    assert site.archive.read_user_events("ann", IdentityLog())[new.fingerprint] == new
    assert list(site.archive.find_archived([old, new], 1)) == [[old]]
    assert sorted(next(site.archive.find_archived([old, new], 2))) == [old, new]


@pytest.mark.slow
def test_a_version_holds_only_the_values_with_enough_users_also_after_an_erasure(site):
    countries = dict.fromkeys(users(0, 10), "Tuvalu") | {"u10": "Atlantis"}
    site.export([(*row, countries.get(row[0], "DE")) for row in shop.events()])
    home = site.settings.home
    nextpick("train", site.file, "--context-col", "country", "--steps", 2, "--home", home)

    def live_version():
        return Version.open(site.registry.verified_folder(site.registry.live_version()))

    assert live_version().segments.pairs == (GERMANY, ("country", "tuvalu"))
    nextpick("index", "--home", home)
    indexed = live_version()
    assert indexed.segments.pairs == (GERMANY, ("country", "tuvalu"))
    assert set(indexed.data.events.contexts) == {(GERMANY,), (("country", "tuvalu"),)}
    assert not files_with(home, "atlantis")

    site.store.merge_or_erase_user("u0", None)
    clean_up_after_run(site.registry, site.store, site.settings)
    assert not files_with(home, "tuvalu")
    scrubbed = live_version()
    assert len(scrubbed.segments) == 2
    assert scrubbed.segments.bits([GERMANY]) == 1
    assert scrubbed.data.events.contexts == ((GERMANY,),)
