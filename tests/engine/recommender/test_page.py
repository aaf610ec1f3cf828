"""The rows of a page are those of the single routes, without the products of earlier rows."""

from itertools import chain

import pytest

from nextpick.recommender.live_history import LiveHistoryReader
from nextpick.registry.registry import Registry
from nextpick.runtime.router import ExperimentRouter
from nextpick.schemas.page import PageQuery
from nextpick.schemas.requests import Query, SimilarQuery
from nextpick.util.batching import run_batch_or_raise, run_one
from tests.support import shop
from tests.support.load import publish_copy
from tests.support.views import ids_in

ROWS = [
    {"k": 6},
    {"item": "a1-20", "k": 8},
    {"paths": ["popular"], "exclude": ["a0-0"], "fields": ["aisle"]},
    {"item": ["a1-20", "a2-3"], "explain": True},
    {"filter": {"aisle": "aisle2"}, "k": 4},
]


def page_of(site, **fields):
    return run_one(ExperimentRouter(site.runtime).page(PageQuery(**fields))).rows


def spy_on_reads(site, monkeypatch):
    reads = []
    read_users = site.store.read_users

    def spy(cursors, limit):
        reads.append([user for user, _ in cursors])
        return read_users(cursors, limit)

    monkeypatch.setattr(site.store, "read_users", spy)
    return reads


@pytest.mark.parametrize("user", ["u1", "stranger", None])
def test_each_row_is_its_route_s_list_without_the_earlier_rows(site, user):
    site.send({"user": "u1", "item": "a1-15"})
    router = ExperimentRouter(site.runtime)
    shown = []
    rows = page_of(site, user=user, rows=ROWS)
    for fields, row in zip(ROWS, rows, strict=True):
        fields = fields | {"user": user, "exclude": [*fields.get("exclude", []), *shown]}
        if isinstance(fields.get("item"), str):
            fields["item"] = [fields["item"]]
        alone = run_one(router.answer((SimilarQuery if "item" in fields else Query)(**fields)))
        assert (row.items, row.user, row.personalized) == (alone.items, user, alone.personalized)
        shown += ids_in(row)
    assert len(set(shown)) == 6 + 8 + 10 + 10 + 4
    assert len({row.request_id for row in rows}) == len(ROWS)


def test_rows_are_full_until_the_catalogue_runs_out(site):
    rows = page_of(site, user="stranger", rows=[{"k": 70}] * 4)
    assert [len(row.items) for row in rows] == [70, 70, len(shop.items()) - 140, 0]
    assert sorted(chain(*map(ids_in, rows))) == sorted(item for item, *_ in shop.items())


def test_a_pin_gives_way_to_an_earlier_row(open_site):
    site = open_site(scenarios={"offer": {"k": 3, "pins": [{"item": "a5-5"}]}})
    first, second = map(ids_in, page_of(site, rows=[{"scenario": "offer"}] * 2))
    assert (first[0], "a5-5" in second, len(second)) == ("a5-5", False, 3)


def test_recent_items_apply_to_every_row_that_has_none_of_its_own(site):
    in_aisle = {"filter": {"aisle": "aisle3"}, "k": 40}
    rows = [{"k": 1}, {"k": 1, "recent": ["a4-1", "a4-2"]}, {"k": 1, "recent": []}]
    answers = page_of(site, recent=["a3-1", "a3-2"], rows=[*rows, {"item": "a3-0", **in_aisle}])
    assert [ids_in(answer) for answer in answers[:2]] == [["a3-3"], ["a4-3"]]
    assert not answers[2].personalized
    assert len(answers[3].items) > 20
    assert not {"a3-1", "a3-2"} & set(ids_in(answers[3]))


def test_the_context_applies_to_every_row_that_has_none_of_its_own():
    rows = [{}, {"item": "a"}, {"context": {"country": "FR"}}, {"context": None}]
    queries = PageQuery(context={"country": "DE"}, rows=rows).row_queries
    assert [dict(query.context).get("country") for query in queries] == ["de", "de", "fr", None]


def test_pages_in_a_batch_share_one_read_and_get_their_own_rows(site, monkeypatch):
    users = ["u1", "u2", "u3"]
    alone = [page_of(site, user=user, rows=ROWS) for user in users]
    reads = spy_on_reads(site, monkeypatch)
    router = ExperimentRouter(site.runtime)
    pages = run_batch_or_raise([router.page(PageQuery(user=user, rows=ROWS)) for user in users])
    assert reads == [users]
    assert [list(map(ids_in, page.rows)) for page in pages] == [
        list(map(ids_in, rows)) for rows in alone
    ]


def test_an_edit_during_a_page_reaches_none_of_its_rows(site, monkeypatch):
    def read_and_edit(reader, requests):
        site.patch({"id": before[-1][0], "hidden": True})
        return read(reader, requests)

    def lists():
        return list(map(ids_in, page_of(site, user="u1", rows=ROWS)))

    before = lists()
    read = LiveHistoryReader.__call__
    monkeypatch.setattr(LiveHistoryReader, "__call__", read_and_edit)
    assert lists() == before
    assert lists() != before


def test_every_row_says_that_the_store_was_unavailable(open_site, redis_server):
    site = open_site(store=redis_server.url)
    redis_server.kill()
    rows = page_of(site, user="u1", rows=ROWS)
    assert [row.degraded for row in rows] == [["store_unavailable"]] * len(ROWS)


def test_each_row_gets_its_own_variant_even_on_another_version(open_site, home):
    registry = Registry(str(home / "models"))
    live, other = registry.live_version(), publish_copy(registry)
    variants = {"control": {}, "other": {"version": other, "k": 4}}
    site = open_site(
        registry=str(home / "models"),
        scenarios={"home": {"k": 3}},
        experiments={"trial": {"scenarios": ["home"], "variants": variants}},
    )
    router = ExperimentRouter(site.runtime)
    outcomes = set()
    for user in (f"u{number}" for number in range(10)):
        page = PageQuery(user=user, rows=[{}, {"scenario": "home"}, {}])
        first, tested, last = rows = run_one(router.page(page)).rows
        assert tested.variant == run_one(router.answer(Query(user=user, scenario="home"))).variant
        assert (first.variant, first.model, last.model) == (None, live, live)
        outcomes.add((tested.model, len(set(chain(*map(ids_in, rows))))))
    assert outcomes == {(live, 23), (other, 24)}
