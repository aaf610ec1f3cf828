"""Guests' rows beside live events, merges, erasures, mailings and the gate."""

import json
from contextlib import closing

import numpy as np
import pytest

from nextpick.config.settings import Settings
from nextpick.data.dataset import Dataset
from nextpick.data.events import SECOND, EventLog
from nextpick.registry.registry import Registry
from nextpick.stages.cleanup import clean_up_after_run
from nextpick.storage.base import Event
from nextpick.storage.factory import open_store
from nextpick_training.ingest.sources import choose_input_sources
from nextpick_training.pipeline.sources import read_export
from nextpick_training.pipeline.training_input import load_training_input
from nextpick_training.promotion.coverage import SnapshotCoverage
from nextpick_training.promotion.verdict import find_data_problems
from tests.support.processes import nextpick
from tests.support.traces import files_with

TIME = 1_700_000_000


class Site:
    def __init__(self, folder):
        self.file = folder / "events.csv"
        self.settings = Settings(home=folder / "home")
        self.registry = Registry.from_settings(self.settings)
        self.store = open_store(self.settings)

    def send(self, user, item, type_, time=TIME):
        self.store.add_events([Event(user, f"{item}-{type_}", item, time * SECOND, type_)])

    def join(self, header, *rows):
        """Export these rows, all at one time, and join them with the store."""
        self.file.write_text("\n".join([f"{header},time", *(f"{row},{TIME}" for row in rows)]))
        sources = choose_input_sources([self.file], self.settings)
        export = read_export(sources, self.registry, self.settings)
        return load_training_input(export, self.store, self.registry, self.settings).data


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    with closing(site.store):
        yield site


def pairs_in(data):
    users = data.users.ids.ids(data.events.users)
    return sorted(zip(users, data.items.ids.ids(data.events.items), strict=True))


def test_a_guest_s_purchase_counts_once_and_a_view_is_not_taken_for_it(site):
    site.send("cookie", "a", "purchase", TIME + 20)
    site.send("passer-by", "b", "view")
    site.send("later", "b", "purchase", TIME + 4000)
    data = site.join("user,order_id,item", ",1,a", ",2,b")
    assert pairs_in(data) == [
        ("cookie", "a"),
        ("later", "b"),
        ("passer-by", "b"),
        ("session:2", "b"),
    ]


def test_lines_that_share_an_event_id_count_once_each(site):
    site.settings = Settings(home=site.settings.home, id_col="message")
    site.send("ann", "a", "purchase")
    site.send("ann", "b", "purchase")
    data = site.join("user,message,item", "ann,m1,a", "ann,m1,b")
    assert pairs_in(data) == [("ann", "a"), ("ann", "b")]


def test_a_visitor_s_own_row_is_matched_before_another_guest_s(site):
    site.send("v2", "a", "view")
    data = site.join("user,cookie,item,type", ",v1,a,view", ",v2,a,view", ",v2,b,view")
    assert pairs_in(data) == [("session:v1", "a"), ("session:v2", "b"), ("v2", "a")]


def test_a_visitor_s_guest_is_merged_and_erased_with_the_visitor(site):
    site.store.merge_or_erase_user("v1", None)
    site.store.merge_or_erase_user("v2", "ann")
    rows = (",v1,a", ",v2,b", ",v3,c")
    assert pairs_in(site.join("user,cookie,item", *rows)) == [("ann", "b"), ("session:v3", "c")]
    # An order's number says nothing of a user who has the same ID.
    assert len(site.join("user,order_id,item", *rows).events) == 3


def test_the_gate_does_not_miss_the_placeholders_of_an_older_version(site):
    customers = [f"u{number}" for number in range(9)]
    # The customer 0 has half of the orders, and half of everyone's rows have no item.
    pairs = [(user, item) for user in [*customers, *"0" * 9] for item in ("a", "(not set)")]
    pairs += [("0", f"p{number}") for number in range(20)]
    user_ids = [*customers, "0"]
    item_ids = list(dict.fromkeys(item for _, item in pairs))
    columns = [[user_ids.index(user), item_ids.index(item), TIME * SECOND] for user, item in pairs]
    old = Dataset.build(user_ids, item_ids, EventLog.from_rows(*np.transpose(columns)))
    rows = [f"{user},{order},{item}" for order, (user, item) in enumerate(pairs)]
    new = site.join("user,order_id,item", *rows)
    assert find_data_problems(SnapshotCoverage(old, new).findings()) == []


@pytest.mark.slow
def test_guests_get_no_mailing_and_an_erased_visitor_leaves_the_version(site):
    rows = [
        f"{f'u{number}' if number < 5 else ''},cookie-{number}x,p{(number + step) % 9}"
        for number in range(30)
        for step in range(4)
    ]
    for number in range(5):
        site.send(f"u{number}", "(not set)", None)
    site.file.write_text("\n".join(["user,cookie,item", *rows]))
    home = ("--home", site.settings.home)
    nextpick("train", site.file, "--steps", "1", *home)

    mailing = site.file.with_name("mailing.jsonl")
    nextpick("recommend", "--all", "--out", mailing, *home)
    users = {json.loads(line)["user"] for line in mailing.read_text().splitlines()}
    assert users == {f"u{number}" for number in range(5)}
    assert "(not set)" not in nextpick("recommend", "--user", "new", *home).stdout

    assert files_with(site.settings.home, "cookie-17x")
    site.store.merge_or_erase_user("cookie-17x", None)
    clean_up_after_run(site.registry, site.store, site.settings)
    assert files_with(site.settings.home, "cookie-17x") == []
    assert files_with(site.settings.home, "cookie-18x")
