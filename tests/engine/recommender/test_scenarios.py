from collections import Counter

import pytest

from nextpick.errors import InputError, ParameterError
from nextpick.schemas.requests import ExplainQuery, RankQuery, SimilarQuery
from nextpick.settings_loader import load_settings
from nextpick.util.batching import run_one
from tests.support import shop
from tests.support.views import ids_in

RECENT = ["a0-1", "a0-2"]


@pytest.fixture
def with_scenario(open_site):
    def ask(scenario, *sent, **query):
        site = open_site(scenarios={"s": scenario})
        site.send(*sent)
        return site.recommend(**{"scenario": "s", "recent": RECENT, "explain": True} | query)

    return ask


def aisles(answer):
    return Counter(map(shop.aisle_of, ids_in(answer)))


def test_a_request_beats_the_defaults_but_its_filter_only_narrows(with_scenario):
    scenario = {"k": 3, "fields": ["aisle"], "filter": {"aisle": {"$in": ["aisle1", "aisle2"]}}}
    assert [list(item.attributes) for item in with_scenario(scenario).items] == [["aisle"]] * 3
    answer = with_scenario(scenario, k=10, fields=["title"], filter={"aisle": {"$ne": "aisle1"}})
    assert (aisles(answer), list(answer.items[0].attributes)) == ({2: 10}, ["title"])


def test_a_cap_holds_on_every_page_and_the_search_goes_on_past_it(with_scenario):
    first = with_scenario({"caps": {"aisle": 2}}, k=20)
    assert aisles(first) == dict.fromkeys(range(shop.AISLES), 2)
    assert ids_in(first)[:2] == ids_in(with_scenario({}))[:2]
    assert aisles(with_scenario({"caps": {"aisle": 2}}, k=20, cursor=first.next_cursor)) == aisles(
        first
    )


def test_a_boost_lifts_what_it_matches_and_says_so(with_scenario):
    last = ids_in(with_scenario({}))[-1]
    title = next(title for item, _, title in shop.items() if item == last)
    boosted = with_scenario({"boosts": [{"filter": {"title": title}, "factor": 1000}]})
    item = boosted.items[ids_in(boosted).index(last)]
    assert ids_in(boosted).index(last) < 5
    assert item.why.rules == ["boost:1000"]


def test_pins_take_their_places_through_the_pages(with_scenario):
    scenario = {"k": 3, "pins": [{"item": "a5-5", "position": 2}, {"item": "a4-4", "position": 4}]}
    first = with_scenario(scenario)
    plain = ids_in(with_scenario({}))
    assert ids_in(first) == [plain[0], "a5-5", plain[1]]
    assert first.items[1].why.rules == ["pin"]
    assert ids_in(with_scenario(scenario, cursor=first.next_cursor))[0] == "a4-4"


def test_quotas_and_new_items_get_their_share_of_the_slots(with_scenario):
    hot = [{"user": "fan", "item": shop.item_id(5, n)} for n in range(5)]
    answer = with_scenario({"quotas": {"trending": 0.3}, "new_share": 0.2}, *hot)
    by_rule = {
        rule: [i.id for i in answer.items if rule in i.why.rules]
        for rule in ("quota:trending", "new")
    }
    assert [shop.aisle_of(item) for item in by_rule["quota:trending"]] == [5] * 3
    assert [item.endswith("new") for item in by_rule["new"]] == [True] * 2
    assert (by_rule["new"][0], answer.items[0].id, len(answer.items)) == ("a0-new", "a0-3", 10)


def test_fallbacks_are_tried_in_their_order_and_popular_is_the_last(with_scenario):
    scenario = {"k": 5, "fallbacks": [["a3-3", "unheard of", "a3-4"], "trending"]}
    answer = with_scenario(scenario, {"user": "fan", "item": "a5-5"}, recent=[])
    assert ids_in(answer)[:3] == ["a3-3", "a3-4", "a5-5"]
    assert [item.paths for item in answer.items[2:]] == [["trending"], ["popular"], ["popular"]]
    assert not answer.personalized
    assert ids_in(with_scenario(scenario))[0] == "a0-3"


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("[scenarios.home]\nkk = 1", "scenarios.home.kk"),
        ("[scenarios.home]\nk = 501", "scenarios.home.k"),
        ("[scenarios.home]\nfilter = {aisle = {'$like' = 'a'}}", "scenarios.home.filter"),
        ("[scenarios.home]\nfilter = {aisle = 2024-01-05}", "scenarios.home.filter"),
        ("[scenarios.home]\nfilter = {colour = 'red'}", "scenarios.home.filter"),
        ("[scenarios.home]\nfields = ['colour']", "scenarios.home.fields"),
        ("[scenarios.home]\ncaps = {colour = 2}", "scenarios.home.caps.colour"),
        ("[scenarios.home]\nquotas = {magic = 0.5}", "scenarios.home.quotas"),
        ("[scenarios.home]\nquotas = {ibcf = 0.6}\nnew_share = 0.6", "new_share"),
        ("[scenarios.home]\nfallbacks = ['magic']", "scenarios.home.fallbacks"),
        (
            "[[scenarios.home.boosts]]\nfilter = {aisle = 1}\nfactor = 2",
            "scenarios.home.boosts.0.filter",
        ),
        ("[events]\nvalue = 'rating'", "threshold"),
        ("[events.types]\nbuy = {weight = -1}", "events.types.buy.weight"),
    ],
)
def test_a_wrong_config_stops_start_up_with_the_key_s_name(open_site, tmp_path, text, key):
    (tmp_path / "config.toml").write_text(text)
    with pytest.raises(InputError, match=key):
        open_site(scenarios=load_settings(tmp_path / "config.toml").scenarios)


def test_paging_repeats_nothing_across_workers_and_events_and_ends_at_a_thousand(open_site):
    sites = [open_site(), open_site()]
    listed = []
    cursor = None
    sites[0].put(*({"id": f"more{n}", "attributes": {"aisle": "aisle0"}} for n in range(900)))
    for page in range(15):
        sites[page % 2].send({"user": "u0", "item": shop.item_id(page % shop.AISLES, page)})
        answer = sites[page % 2].recommend(user="u0", k=70, cursor=cursor)
        listed += ids_in(answer)
        cursor = answer.next_cursor
        assert (cursor is None) == (page == 14)
    assert len(set(listed)) == len(listed) == 1000


def test_any_damage_to_a_cursor_is_noticed(site):
    cursor = site.recommend(k=3).next_cursor
    changed = [
        cursor[:index] + ("B" if character == "A" else "A") + cursor[index + 1 :]
        for index, character in enumerate(cursor)
    ]
    truncated = [cursor[:length] for length in range(1, len(cursor))]
    for damaged in [*changed, *truncated, cursor + "A", "é", cursor * 999]:
        with pytest.raises(ParameterError, match="cursor is damaged"):
            site.recommend(cursor=damaged)


def test_similar_serves_each_item_of_a_basket_alike(site):
    answer = run_one(site.runtime.recommender.similar(SimilarQuery(item=["a1-5", "a4-5"])))
    assert set(aisles(answer)) == {1, 4}
    assert answer.personalized


def test_rank_puts_the_user_s_aisle_first_and_keeps_what_they_have_seen(site):
    seen = next(item for user, item, _ in shop.events() if user == "u3")
    answer = run_one(
        site.runtime.recommender.rank(RankQuery(user="u3", items=["zz", "a0-0", seen, "a1-0"]))
    )
    assert (ids_in(answer)[0], ids_in(answer)[3], answer.next_cursor) == (seen, "zz", None)


def test_an_explanation_names_ranks_and_the_history_item_behind_them(site):
    recent = ["a5-9", "a0-1"]
    why = {item.id: item.why for item in site.recommend(recent=recent, explain=True, k=60).items}
    assert (why["a0-2"].because, why["a5-10"].because) == ("a0-1", "a5-9")
    for path, rank in why["a0-2"].ranks.items():
        assert site.ids(recent=recent, paths=[path], k=100)[rank - 1] == "a0-2"


def test_explain_names_the_stage_that_dropped_an_item(open_site):
    site = open_site(
        scenarios={"s": {"caps": {"aisle": 1}}}, events={"types": {"boo": {"means": "dislike"}}}
    )
    site.patch({"id": "a1-1", "hidden": True}, {"id": "a1-2", "available_until": "2020-01-01"})
    site.send({"user": "me", "item": "a1-3", "type": "boo"})
    asked = {"user": "me", "recent": RECENT, "k": 2}
    stages = {
        "listed": ("a0-3", {}),
        "unknown": ("zz", {}),
        "hidden": ("a1-1", {}),
        "unavailable": ("a1-2", {}),
        "disliked": ("a1-3", {"seen": "allow"}),
        "seen": ("a0-1", {}),
        "excluded": ("a0-3", {"exclude": ["a0-3"]}),
        "filter": ("a0-3", {"filter": {"aisle": "aisle1"}}),
        "earlier_page": ("a0-3", {"cursor": site.recommend(**asked).next_cursor}),
        "cap": ("a0-4", {"scenario": "s"}),
        "recall": ("a5-5", {"paths": ["ibcf"]}),
        "ranking": ("a0-9", {}),
    }
    explanations = [
        run_one(site.runtime.recommender.explain(ExplainQuery(item=item, **asked, **extra)))
        for item, extra in stages.values()
    ]
    assert [explanation.stage for explanation in explanations] == list(stages)
    assert [explanation.rank for explanation in explanations] == [1] + [None] * (len(stages) - 1)
