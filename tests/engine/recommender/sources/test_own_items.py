"""The rows of a user's own items: `recently_viewed`, `buy_again` and the `repeat` path."""

from nextpick.data.events import SECOND
from nextpick.runtime.users import erase_user, merge_users
from nextpick.schemas.requests import SimilarQuery
from nextpick.util.batching import run_one
from tests.support.views import ids_in


def test_recently_viewed_has_each_viewed_item_once_the_latest_first(log):
    for days_ago, item in enumerate("cab"):
        log.add(item, days_ago, user="me", type="view")
    log.add("only bought", 0, user="me")
    log.add("only listed", 0, user="me", type="impression")
    for item in "defg":
        log.add(item, 0, 3, type="view")
    types = {"view": {"weight": 0}, "purchase": {}, "impression": {}, "dislike": {}}
    site = log.serve(events={"types": types})
    asked = {"scenario": "recently_viewed", "user": "me"}
    assert site.ids(**asked) == ["c", "a", "b"]

    for user, item in [("me", "b"), ("cookie", "d"), ("me", "e")]:
        site.now += SECOND
        site.send({"user": user, "item": item, "type": "view"})
    site.send({"user": "me", "item": "e", "type": "dislike"})
    merge_users(site.runtime, "cookie", "me")
    site.runtime.sync()
    assert site.ids(**asked, recent=["f", "no such item", "a"]) == ["a", "f", "d", "b", "c"]
    beside_item = run_one(site.runtime.recommender.similar(SimilarQuery(item=["d"], **asked)))
    assert ids_in(beside_item) == ["b", "c", "a"]

    erase_user(site.runtime, "me")
    assert site.ids(**asked) == site.ids(scenario="recently_viewed") == []


def test_buy_again_puts_first_what_is_due_by_the_user_s_and_the_item_s_intervals(log):
    for number in range(12):
        for item, interval in [("milk", 7), ("coffee", 30), ("filter", 90)]:
            log.add(item, 0, user=f"u{number}")
            log.add(item, interval, user=f"u{number}")
    log.add("sofa", 10, 40)
    for item in ("milk", "coffee", "filter", "sofa"):
        log.add(item, 0, user="once")
    for repeat in range(6):
        log.add("coffee", 3 * repeat, user="heavy")
    log.add("milk", 0, user="heavy")
    site = log.serve()

    def first_after(days, user):
        site.days_after_log(days)
        return site.ids(scenario="buy_again", user=user)[0]

    assert [first_after(days, "once") for days in (10, 32, 85)] == ["milk", "coffee", "filter"]
    assert [first_after(4, user) for user in ("once", "heavy")] == ["milk", "coffee"]
    assert first_after(5000, "heavy") == "coffee"
    assert site.ids(scenario="buy_again", user="once")[-1] == "sofa"


def test_only_what_was_bought_and_kept_is_offered_again(log):
    for item in ("kept", "returned", "half returned", "returned live"):
        log.add(item, 9, user="me", value=2)
    log.add("returned", 5, user="me", value=-2)
    log.add("half returned", 5, user="me", type="refund", value=1)
    log.add("viewed", 1, user="me", type="view")
    log.add("bought live", 0, 3)
    site = log.serve()
    site.send(
        {"user": "me", "item": "returned live", "type": "refund"},
        {"user": "me", "item": "bought live", "type": "purchase"},
    )
    expected = {"kept", "half returned", "bought live"}
    assert set(site.ids(user="me", scenario="buy_again", recent=["viewed"])) == expected
    assert set(site.ids(user="me", paths=["repeat"], recent=["viewed"])) == expected
    assert site.ids(user="me", paths=["repeat"], seen="hide") == []
    assert site.ids(user="stranger", scenario="buy_again") == []
    assert site.stage("viewed", user="me", scenario="buy_again") == "recall"


def test_without_times_the_most_repeated_comes_first(log):
    for item in ("once", "often", "twice", "often", "twice", "often"):
        log.add(item, 0, user="me")
    site = log.serve(without=["timestamp", "type", "quantity"])
    assert site.ids(user="me", scenario="buy_again") == ["often", "twice", "once"]


def test_on_a_site_without_sales_the_repeat_path_offers_what_was_played(log):
    log.add("song", 1, user="me", type="play")
    log.add("other", 0, 3, type="play")
    site = log.serve()
    assert site.ids(user="me", paths=["repeat"]) == ["song"]
    assert site.ids(user="me", scenario="buy_again") == site.ids(scenario="best_sellers") == []
