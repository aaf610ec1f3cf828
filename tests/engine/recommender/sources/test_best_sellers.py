import pytest

from nextpick.errors import InputError
from nextpick.recommender.sources import common


def best(site, scenario="best_sellers", **query):
    return site.ids(scenario=scenario, **query)


@pytest.mark.parametrize("chunk_events", [7, common.CHUNK_EVENTS])
def test_the_period_widens_where_it_is_thin_and_ends_with_an_old_log(
    log, monkeypatch, chunk_events
):
    monkeypatch.setattr(common, "CHUNK_EVENTS", chunk_events)
    log.add("viewed", 0, 60, type="view")
    log.add("now", 1, 8)
    log.add("also now", 20, 6)
    log.add("also now", 100, 30)
    log.add("last season", 1, 2)
    log.add("last season", 100, 9)
    log.add("last year", 300, 40)
    log.add("long ago", 900, 50)
    log.add("rare", 1, 2)
    in_garden = ("long ago", "last season")
    site = log.serve(dict.fromkeys(in_garden, ("garden", 1)))
    expected = ["now", "also now", "last season", "last year", "long ago", "rare"]
    assert best(site) == expected
    assert best(site, filter={"aisle": "garden"}) == ["last season", "long ago"]
    longer = log.open(scenarios={"best_sellers": {"period_days": 365}})
    assert best(longer, k=2) == ["last year", "also now"]


def test_units_and_revenue_are_net_of_returns_and_one_buyer_counts_once(log):
    log.add("many buyers", 0, 9)
    log.add("bulk", 0, 5, value=10)
    log.add("dear", 0, 6, value=2)
    for number in range(12):
        log.add("sent back", 2, user=f"r{number}", value=3)
        log.add("sent back", 1, user=f"r{number}", type="refund", value=2 if number < 5 else 3)
        log.add("bulk", number, user="one", value=1)
    prices = {"many buyers": 1, "bulk": 0.5, "dear": 100, "sent back": 1}
    scenarios = {
        "units": {"source": "best_sellers", "rank_by": "units"},
        "revenue": {"source": "best_sellers", "rank_by": "revenue", "price": "price"},
    }
    site = log.serve({item: ("a", price) for item, price in prices.items()}, scenarios=scenarios)
    by_buyers = best(site)
    assert (by_buyers[0], by_buyers[-1]) == ("many buyers", "sent back")
    assert best(site, "units") == ["bulk", "dear", "many buyers", "sent back"]
    assert best(site, "revenue") == ["dear", "bulk", "many buyers", "sent back"]

    site.send(*[{"user": "fan", "item": "sent back", "type": "purchase", "value": 99}] * 50)
    assert best(site) == by_buyers

    by_revenue = {"best_sellers": {"rank_by": "revenue"}}
    with pytest.raises(InputError, match=r"scenarios\.best_sellers\.rank_by: Revenue needs"):
        log.open(scenarios=by_revenue)
    assert best(log.open(scenarios=by_revenue, events={"value": "amount"}))[0] == "bulk"


def test_a_context_gets_its_own_best_sellers_and_then_the_site_s(log):
    log.add("tea", 0, 30)
    log.add("jam", 0, 20)
    log.add("beer", 0, 7, country="de")
    log.add("jam", 0, 6, country="de")
    log.add("secret", 0, 1, country="de")
    site = log.serve(context_col=["country"])
    assert best(site, context={"country": "DE"}) == ["beer", "jam", "tea", "secret"]
    assert best(site, context={"country": "peru"}) == ["tea", "jam", "beer", "secret"]


def test_untyped_events_are_sales_only_in_a_log_without_purchase_types(log):
    log.add("clicked", 0, 9, type="")
    log.add("sold", 0, 6)
    assert best(log.serve()) == ["sold"]
    assert best(log.serve(without=["type", "timestamp", "quantity"])) == ["clicked", "sold"]


def test_an_export_of_orders_stays_sales_when_typed_live_events_join_it(log):
    log.add("exported", 0, 9)
    site = log.serve(without=["type"])
    site.send(*({"user": f"v{n}", "item": "viewed", "type": "view"} for n in range(8)))
    site.send(*({"user": f"v{n}", "item": "live", "type": "purchase"} for n in range(6)))
    assert best(site) == ["exported"]
    assert best(log.serve(without=["type"])) == ["live", "exported"]
