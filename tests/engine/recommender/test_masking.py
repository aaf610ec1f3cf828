"""No route, fallback, pin or page returns an item that it must not, or one twice."""

from contextlib import ExitStack
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextpick.data.events import DAY, to_iso
from nextpick.recall.paths import PATHS
from nextpick.runtime.items import delete_item
from nextpick.schemas.requests import ExplainQuery, Query, RankQuery, SimilarQuery
from nextpick.util.batching import run_one
from tests.support import shop
from tests.support.views import Site, ids_in

AISLE_IN_ITEMS_FILE = {item: aisle for item, aisle, _ in shop.items()}
LIKELY = [*(shop.item_id(0, n) for n in range(8)), "a1-0", "a0-new", "live0", "live1", "live2"]
EXAMPLES = count()
item = st.sampled_from(LIKELY)
items = st.lists(item, max_size=4)
aisle = st.sampled_from(["aisle0", "aisle1", "aisle2"])
aisles = st.none() | st.lists(aisle, max_size=2)
path = st.sampled_from(list(PATHS))
WRITES = st.lists(
    st.tuples(
        st.sampled_from(["hide", "show", "delete", "put", "early", "late", "hot"]), item, aisle
    ),
    max_size=10,
)
SCENARIOS = st.fixed_dictionaries(
    {},
    optional={
        "pins": st.dictionaries(st.integers(1, 12), item, max_size=4).map(
            lambda pins: [{"position": position, "item": id_} for position, id_ in pins.items()]
        ),
        "quotas": st.dictionaries(path, st.just(0.3), max_size=2),
        "new_share": st.just(0.3),
        "caps": st.just({"aisle": 2}),
        "boosts": aisle.map(lambda name: [{"filter": {"aisle": name}, "factor": 50}]),
        "fallbacks": st.lists(path | items, max_size=3),
        "paths": st.lists(path, max_size=2),
        "exclude": items,
    },
)


def write(site, writes):
    """Make the writes, and return the aisle of each item that is still eligible."""
    aisle_of = dict(AISLE_IN_ITEMS_FILE)
    barred = {name: set() for name in ("hide", "delete", "early", "late")}
    windows = {
        "early": {"available_from": to_iso(site.now + DAY)},
        "late": {"available_until": to_iso(site.now)},
    }
    for action, id_, aisle in writes:
        aisle_of.setdefault(id_, None)
        if action == "put":
            site.put({"id": id_, "attributes": {"aisle": aisle}})
            aisle_of[id_] = aisle
            barred = {name: ids - {id_} for name, ids in barred.items()}
        elif action == "hot":
            site.send(*({"user": f"fan{n}", "item": id_} for n in range(5)))
        elif action == "delete":
            delete_item(site.runtime, id_)
        else:
            site.patch({"id": id_, **windows.get(action, {"hidden": action == "hide"})})
        if action == "show":
            barred["hide"].discard(id_)
        elif action in barred:
            barred[action].add(id_)
    ineligible = set().union(*barred.values())
    return {id_: aisle for id_, aisle in aisle_of.items() if id_ not in ineligible}


def in_aisles(wanted):
    return {} if wanted is None else {"aisle": {"$in": wanted}}


def pages(ask, kind, **query):
    """Fetch up to six pages. Return their IDs, and whether the last page was reached."""
    cursor = None
    found = []
    while len(found) < 6 and (cursor or not found):
        answer = run_one(ask(kind(cursor=cursor, **query)))
        scores = [item.score for item in answer.items]
        assert (answer.degraded, scores) == ([], sorted(scores, reverse=True))
        found.append(ids_in(answer))
        cursor = answer.next_cursor
    return found, cursor is None


@pytest.mark.slow
@given(
    writes=WRITES,
    scenario=SCENARIOS,
    filters=st.tuples(aisles, aisles),
    user=st.sampled_from([None, "u0", "u6", "fan0", "stranger"]),
    exclude=items,
    k=st.sampled_from([1, 4, 10, 120]),
    seen=st.sampled_from(["hide", "allow"]),
    basket=st.lists(item, min_size=1, max_size=2),
)
def test_every_list_holds_only_eligible_items_once(
    trained, tmp_path_factory, writes, scenario, filters, user, exclude, k, seen, basket
):
    with ExitStack() as stack:
        site = Site(
            stack,
            home=tmp_path_factory.getbasetemp() / f"masking-{next(EXAMPLES)}",
            registry=str(trained[0]),
            scenarios={"s": scenario | {"filter": in_aisles(filters[0])}},
            catalogue={"ignore": ["a0-7"]},
        )
        aisle_of = write(site, writes)
        recommender = site.runtime.recommender
        history = {id_ for who, id_, _ in shop.events() if who == user}
        history |= {id_ for action, id_, _ in writes if action == "hot" and user == "fan0"}

        def eligible(*aisle_filters):
            ids = set(aisle_of) - {*exclude, "a0-7"}
            for wanted_aisles in aisle_filters:
                if wanted_aisles is not None:
                    ids = {id_ for id_ in ids if aisle_of[id_] in wanted_aisles}
            return ids

        asked = {"user": user, "exclude": exclude, "filter": in_aisles(filters[1])}
        query = asked | {"k": k, "seen": seen, "scenario": "s"}
        allowed = eligible(*filters) - {
            *scenario.get("exclude", ()),
            *(history if seen == "hide" else ()),
        }
        for (found, ended), wanted in (
            (pages(recommender.recommend, Query, **query), allowed),
            (pages(recommender.similar, SimilarQuery, item=basket, **query), allowed - set(basket)),
        ):
            listed = [id_ for page in found for id_ in page]
            assert len(set(listed)) == len(listed)
            assert set(listed) <= wanted
            if "caps" not in scenario and not scenario.get("paths"):
                assert {len(page) for page in found[:-1]} <= {k}
                assert set(listed) == wanted or not ended

        explanation = run_one(recommender.explain(ExplainQuery(item=basket[0], **query)))
        first = ids_in(run_one(recommender.recommend(Query(**query))))
        assert explanation.rank == (first.index(basket[0]) + 1 if basket[0] in first else None)
        assert (explanation.stage in ("listed", "cap", "recall", "ranking")) == (
            basket[0] in allowed
        )

        ranked = ids_in(run_one(recommender.rank(RankQuery(items=LIKELY * 2, **asked))))
        known = [id_ for id_ in LIKELY if id_ in eligible(filters[1])]
        unheard = set(LIKELY) - {*AISLE_IN_ITEMS_FILE, *exclude, *(id_ for _, id_, _ in writes)}
        assert sorted(ranked[: len(known)]) == sorted(known)
        assert sorted(ranked[len(known) :]) == sorted(unheard if filters[1] is None else [])
