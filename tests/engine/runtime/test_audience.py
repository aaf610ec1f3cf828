import pytest

from nextpick import InputError, StoreUnavailableError
from nextpick.runtime import audience, retries
from nextpick.runtime.audience import find_audience
from nextpick.runtime.items import delete_item
from nextpick.runtime.recipients import list_recipients
from nextpick.runtime.users import erase_user, merge_users
from nextpick.schemas.audience import AudienceQuery
from tests.support import shop

ITEM = "a2-10"
OWNERS = {user for user, item, _ in shop.events() if item == ITEM}


def members_of(site, item=ITEM, **fields):
    return find_audience(site.runtime, AudienceQuery(item=item, **fields)).users


def users_of(site, item=ITEM, **fields):
    return [member.user for member in members_of(site, item, **fields)]


def count_in_aisle(users, aisle):
    return sum(int(user.lstrip("unew")) % shop.AISLES == aisle for user in users)


def browse(site, user, *items):
    site.send(*({"user": user, "item": item, "time": 1.7e9 + n} for n, item in enumerate(items)))


@pytest.fixture
def small_shortlist(monkeypatch):
    """With it, the first stage decides which users are looked at."""
    monkeypatch.setattr(audience, "MIN_SHORTLIST_SIZE", 1)


def test_users_are_ordered_by_the_item_s_place_in_their_own_lists(site):
    members = members_of(site)
    assert {member.user for member in members} == {user for user, _ in shop.users()} - OWNERS
    for member in members[::10]:
        own_list = site.ids(user=member.user, k=100)
        assert member.position == (own_list.index(ITEM) + 1 if ITEM in own_list else None)
    positions = [member.position or 101 for member in members]
    assert positions == sorted(positions)
    assert count_in_aisle([member.user for member in members[:15]], aisle=2) == 15


def test_the_first_stage_keeps_the_best_users_and_spares_most_others(site, monkeypatch):
    def spy(*arguments):
        scored.append(arguments)
        return score_user(*arguments)

    exact = members_of(site, k=5)
    scored, score_user = [], audience._score_user
    monkeypatch.setattr(audience, "_score_user", spy)
    monkeypatch.setattr(audience, "MIN_SHORTLIST_SIZE", 1)
    assert members_of(site, k=5) == exact
    assert len(scored) <= 64


def test_the_seen_mode_decides_on_owners_and_a_dislike_always_counts(site, open_site):
    browse(site, "fan", "a2-8", "a2-9")
    browse(site, "critic", "a2-8", "a2-9")
    site.send({"user": "critic", "item": ITEM, "type": "dislike"})
    allowed = set(users_of(site, seen="allow"))
    assert allowed >= {"fan", *OWNERS}
    assert "critic" not in allowed
    assert set(users_of(open_site(seen="allow"))) == allowed
    site.send({"user": "fan", "item": ITEM})
    assert not {"fan", "critic", *OWNERS} & set(users_of(site))


@pytest.mark.usefixtures("small_shortlist")
def test_live_events_and_merged_histories_count_in_both_stages(open_site, store_url):
    site = open_site(store=store_url)
    best, second = users_of(site, k=2)
    browse(site, "newcomer", "a2-7", "a2-8", "a2-9")
    merge_users(site.runtime, best, into="account")
    erase_user(site.runtime, second)
    users = set(users_of(site, k=8))
    assert users >= {"newcomer", "account"}
    assert not users & {best, second}


@pytest.mark.usefixtures("small_shortlist")
@pytest.mark.parametrize("item", ["a4-new", "late"])
def test_a_new_item_finds_its_users_by_its_attributes(site, item):
    site.put({"id": "late", "attributes": {"aisle": "aisle4", "title": "Product number 999"}})
    assert count_in_aisle(users_of(site, item, k=10), aisle=4) >= 9


def test_a_user_of_whom_nothing_is_known_is_in_no_audience(site):
    site.send({"user": "lost", "item": "no such item"})
    best_seller = site.ids()[0]
    assert users_of(site, best_seller, users=["lost", "unknown", "new1"]) == ["new1"]


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ("nothing", "not in the items file"),
        ("a0-1", "It is hidden"),
        ("a0-2", "It was deleted"),
        ("bare", "Give it attributes"),
    ],
)
def test_an_item_that_can_have_no_audience_is_explained(site, item, message):
    site.patch({"id": "a0-1", "hidden": True}, {"id": "bare"})
    delete_item(site.runtime, "a0-2")
    with pytest.raises(InputError, match=f"'{item}'.*{message}"):
        members_of(site, item)


def test_an_outage_gives_an_error_and_not_an_audience_of_owners(
    open_site, redis_server, monkeypatch
):
    def kill_store(count):
        redis_server.kill()
        return range(count)

    site = open_site(store=redis_server.url)
    monkeypatch.setattr(retries, "sleep", lambda _: None)
    with pytest.raises(StoreUnavailableError):
        find_audience(site.runtime, AudienceQuery(item=ITEM), kill_store)


def test_a_merged_visitor_is_no_recipient_even_after_browsing_on(site):
    browse(site, "cookie", "a1-1")
    merge_users(site.runtime, "cookie", into="u1")
    browse(site, "cookie", "a1-2")
    assert list_recipients(site.runtime, among=["cookie", "u1"]) == ["u1"]
    assert "cookie" not in list_recipients(site.runtime)
    # A merge that went the wrong way round can be undone.
    merge_users(site.runtime, "u1", into="cookie")
    assert list_recipients(site.runtime, among=["cookie", "u1"]) == ["cookie"]
