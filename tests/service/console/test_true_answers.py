"""The console shows what is so: of an item's state, of each path, and of the person's last step."""

import shutil

import pytest
from playwright.sync_api import expect

from nextpick.registry.registry import Registry
from tests.service.console.site import ADMIN_KEY, Tab
from tests.support.load import publish_copy
from tests.support.processes import Service

PINNED = "a5-5"
CONFIG = f"""
keys.admin = ["{ADMIN_KEY}"]
catalogue.ignore = ["a3-3"]
catalogue.attributes = {{{{ released = "date" }}}}
scenarios.home = {{{{ k = 4, pins = [{{{{ item = "{PINNED}", position = 1 }}}}] }}}}
[experiments.newer]
scenarios = ["home"]
variants.control = {{{{ paths = ["popular"] }}}}
variants.next = {{{{ version = "{{version}}" }}}}
"""
WHY = "Why is an item missing?"


@pytest.fixture(scope="module")
def shop_service(trained, tmp_path_factory):
    """A service of its own, since these tests delete items."""
    home = tmp_path_factory.mktemp("true_answers")
    shutil.copytree(trained[0], home / "models")
    version = publish_copy(Registry(str(home / "models")), without_path="eges")
    config = home / "config.toml"
    config.write_text(CONFIG.format(version=version))
    with Service("--home", home, "--config", config) as service:
        service.http.headers["Authorization"] = f"Bearer {ADMIN_KEY}"
        yield service


@pytest.fixture
def tab(browser, shop_service):
    with browser.new_context(has_touch=True) as context:
        tab = Tab(context.new_page(), shop_service.url)
        yield tab
        assert tab.errors == []


def put_item(service, item, title, **fields):
    attributes = {"title": title} | fields.pop("attributes", {})
    body = {"id": item, "attributes": attributes, **fields}
    service.http.put("/items", json=body).raise_for_status()


def test_a_history_shows_the_values_that_decide_what_an_event_means(tab, shop_service):
    events = [{"value": -2}, {"type": "rating", "value": 0}, {"type": "view"}, {}]
    events = [
        {"user": "critic", "item": "a0-1", "time": f"2020-03-0{day}T12:00:00Z", **event}
        for day, event in enumerate(events, start=1)
    ]
    shop_service.http.post("/events", json=events).raise_for_status()
    tab.open("playground", user="critic")
    expect(tab.panel("Visitor").locator(".lines .details")).to_have_text(
        ["4 Mar 2020", "view · 3 Mar 2020", "rating 0 · 2 Mar 2020", "value -2 · 1 Mar 2020"]
    )


def test_a_search_offers_more_matches(tab, shop_service):
    for number in range(8):
        put_item(shop_service, f"quilt{number}", f"Quilt {number}", hidden=True)
    page = tab.open("playground")
    page.get_by_label("Search the catalogue").fill("quilt")
    expect(page.locator(".matches li")).to_have_count(6)
    tab.button("Show more").click()
    expect(page.locator(".matches li")).to_have_count(8)
    expect(tab.button("Show more")).to_have_count(0)


def test_a_deleted_or_unknown_item_gets_its_own_reason(tab, shop_service):
    put_item(shop_service, "gone", "Walrus lamp")
    shop_service.http.delete("/items?item=gone").raise_for_status()
    page = tab.open("playground", why="a3-3")
    for text, reason in (("walrus", "It was deleted"), ("never-sold", "It has no events")):
        page.get_by_label("Item to look for").fill(text)
        expect(page.locator(".standing")).to_be_hidden()
        page.keyboard.press("Enter")
        expect(page.locator(".standing")).to_be_visible()
        expect(tab.panel(WHY)).to_contain_text(reason)


def test_what_speaks_for_a_missing_item_is_not_given_as_the_cause(tab, shop_service):
    query = {"user": "u1", "k": 20, "explain": True, "track": False}
    later_items = shop_service.recommend(**query)["items"][5:]
    item = next(item["id"] for item in later_items if item["why"]["because"])
    tab.open("playground", user="u1", k=5, why=item)
    expect(tab.panel(WHY)).to_contain_text("In its favour: it goes with")
    expect(tab.panel(WHY)).not_to_contain_text("Because of")


def test_each_path_has_its_own_list_from_the_variant_s_version(tab, shop_service):
    answers = (
        shop_service.recommend(user=f"u{n}", scenario="home", track=False) for n in range(99)
    )
    served = next(answer for answer in answers if answer["variant"] == "next")
    user = served["user"]
    assert served["model"] != shop_service.recommend(track=False)["model"]
    query = {"user": user, "scenario": "home", "seen": "allow"}
    compared = shop_service.http.get("/console/api/paths", params=query).json()
    assert compared["served"]["model"] == served["model"]
    assert compared["served"]["items"][0]["id"] == PINNED
    for path, items in compared["items_by_path"].items():
        assert items == shop_service.ids(user=user, paths=path, k=4, seen="allow", track=False)

    page = tab.open("playground", compare="paths", **query)
    expect(page.locator(".about")).to_contain_text(served["model"])
    expect(tab.panel("eges")).to_have_count(0)
    cards = {"items": compared["items_by_path"]["sasrec"]}
    titles = [
        card["title"] for card in shop_service.http.post("/console/api/cards", json=cards).json()
    ]
    expect(tab.panel("sasrec").get_by_role("listitem")).to_have_text(titles)


def test_only_a_list_from_personal_paths_is_tagged_personal(tab):
    page = tab.open("playground", user="u1", scenario="home", variant="control")
    expect(page.locator(".about .tag").first).to_have_text("Not personal")
    page.get_by_label("Variant").select_option("next")
    expect(page.locator(".about .tag").first).to_have_text("Personal")


@pytest.mark.parametrize(
    ("item", "fields", "state", "reason"),
    [
        ("old", {"available_until": "2001-01-01T00:00:00Z"}, "expired", "has passed"),
        ("a3-3", {}, "ignored", "ignores its ID"),
        ("dropped", {}, "deleted", "It was deleted"),
    ],
)
def test_unhiding_gives_the_true_state(tab, shop_service, item, fields, state, reason):
    put_item(shop_service, item, "Teapot", hidden=True, **fields)
    page = tab.open("items", item=item, q=item)
    if state == "deleted":
        shop_service.http.delete("/items", params={"item": item}).raise_for_status()
    with page.expect_response("**/console/api/item?*"):
        page.get_by_role("switch").uncheck()
    expect(page.locator(".browser li").first.locator(".tag")).to_have_text([state])
    expect(page.locator(".status")).to_contain_text(reason)
    expect(page.locator("#notice")).not_to_contain_text("recommended again")


def test_dates_are_written_as_people_read_them(tab, shop_service):
    put_item(shop_service, "dated", "Almanac", attributes={"released": "2024-01-05"})
    page = tab.open("items", item="dated", q="almanac")
    expect(page.locator(".matches")).to_contain_text("released 5 Jan 2024")
    expect(tab.panel("Attributes")).to_contain_text("5 Jan 2024")


def test_a_double_click_is_one_click(tab):
    page = tab.open("playground")
    page.locator(".picks button").first.dblclick()
    tab.settle()
    expect(tab.panel("Clicks").get_by_role("link")).to_have_count(1)


def test_what_is_typed_counts_without_its_button_and_without_spaces(tab, shop_service):
    page = tab.open("playground", recent="a1-1")
    first = tab.listed()[0]
    page.get_by_label("User ID").fill(" u2 ")
    page.locator(".picks button").first.click()
    assert tab.listed() == shop_service.ids(user="u2", recent=first, track=False)
    expect(tab.panel("Visitor")).to_contain_text("the latest first")
    page.get_by_label("Filter").fill('{"aisle": "aisle4"}')
    page.keyboard.press("Tab")
    assert {item[:2] for item in tab.listed()} == {"a4"}
    page.get_by_label("User ID").fill("u3 ")
    page.keyboard.press("Enter")
    expect(page.get_by_label("User ID")).to_have_value("u3")


def test_trying_again_recovers_every_panel(tab):
    page = tab.open("playground", recent="a1-1", why="a1-2")
    page.route("**/*", lambda route: route.fulfill(status=200, body="An outage"))
    page.get_by_label("User ID").fill("u2")
    page.keyboard.press("Enter")
    expect(tab.button("Try again")).to_have_count(3)
    tab.settle()
    page.unroute("**/*")
    tab.button("Try again").first.click()
    assert len(tab.listed()) == 10
    expect(page.get_by_role("alert")).to_have_count(0)


def test_further_paths_open_by_touch_and_by_keyboard(tab):
    page = tab.open("playground", user="u1")
    tags = page.locator(".picks .tags:has(button)").first
    shown = tags.locator("span.tag:visible")
    expect(shown).to_have_count(3)
    tags.get_by_role("button").tap()
    expect(shown).to_have_count(tags.locator("span.tag").count())
    tags.get_by_role("button").press("Enter")
    expect(shown).to_have_count(3)
    expect(tab.panel("Clicks").get_by_role("link")).to_have_count(0)
