import json
import re
import subprocess

from playwright.sync_api import expect

from tests.service.console.site import ADMIN_KEY, MARKUP
from tests.support.browser import Interception
from tests.support.processes import environment, wait_until
from tests.support.programs import require_program


def test_clicks_change_the_list_and_leave_no_trace(tab, console):
    def ids(**query):
        return console.ids(track=False, **query)

    before = console.http.get("/users?user=u1").json()
    page = tab.open("playground")
    assert tab.listed() == ids()
    page.get_by_label("User ID").fill("u1")
    tab.button("Load").click()
    first = tab.listed()
    assert first == ids(user="u1")
    expect(tab.panel("Visitor")).to_contain_text(f"{len(before['events'])} events")
    page.locator(".picks button").first.click()
    assert tab.listed() == ids(user="u1", recent=first[0]) != first
    expect(page.locator(".picks")).to_contain_text("Because of")
    page.get_by_label("View").select_option("paths")
    expect(tab.panel("sasrec").get_by_role("listitem")).to_have_count(10)
    page.go_back()
    page.go_back()
    expect(page.locator(".picks .details").first).to_contain_text(f"#{first[0]} ")
    tab.button("Stranger").click()
    tab.button("Random user").click()
    expect(page.get_by_label("User ID")).to_have_value(re.compile(r"u\d+"))

    # Lists are logged in order, so once this one is there, the playground's would be too.
    console.recommend(user="marker")
    wait_until(lambda: console.http.get("/impressions?user=marker").json()["impressions"])
    assert console.http.get("/impressions?user=u1").json() == {"impressions": []}
    assert console.http.get("/users?user=u1").json() == before


def test_scenarios_variants_filters_and_missing_items(tab, console):
    page = tab.open("playground", user="u2", scenario="gone")
    page.get_by_label("Scenario").select_option("home")
    page.get_by_label("Variant").select_option("control")
    assert tab.listed() == console.ids(user="u2", paths="popular", k=4, track=False)
    for text, message in (("{aisle", "should be JSON"), ('{"colour": 1}', "colour")):
        page.get_by_label("Filter").fill(text)
        tab.button("Apply").click()
        expect(page.get_by_role("alert")).to_contain_text(message)
    page.get_by_label("Filter").fill('{"aisle": "aisle4"}')
    tab.button("Apply").click()
    assert {item[:2] for item in tab.listed()} == {"a4"}
    page.get_by_label("Item to look for").fill("creme")
    page.keyboard.press("Enter")
    expect(tab.panel("Why is an item missing?")).to_contain_text("does not match the filter")


def test_the_copied_command_runs_and_holds_no_key(tab, tmp_path):
    require_program("curl", "sudo apt-get install curl")
    user = "o'neil $(touch made) `touch made` &k=1\\"
    page = tab.open("playground", user=user, recent=["a1-1", "a1-2"])
    tab.button("Copy as curl").click()
    expect(page.locator("#notice")).to_have_text("Copied.")
    command = page.evaluate("navigator.clipboard.readText()")
    assert ADMIN_KEY not in command
    assert "track" not in command
    variables = environment(NEXTPICK_KEY=ADMIN_KEY, no_proxy="*")
    answer = json.loads(subprocess.check_output(["sh", "-c", command], env=variables, cwd=tmp_path))
    assert (answer["user"], [item["id"] for item in answer["items"]]) == (user, tab.listed())
    assert not any(tmp_path.iterdir())


def test_a_late_reply_does_not_replace_a_newer_one(tab, console):
    page = tab.open("playground")
    delayed_routes = []
    page.route("**/recommend?user=u3*", lambda route: delayed_routes.append(route))
    for user in ("u3", "u4"):
        page.get_by_label("User ID").fill(user)
        page.keyboard.press("Enter")
    newest = tab.listed()
    assert newest == console.ids(user="u4", track=False)
    with page.expect_request_finished(lambda request: request.url.endswith("/cards")):
        delayed_routes[0].continue_()
    page.wait_for_timeout(200)
    assert tab.listed() == newest


def test_a_failure_is_shown_and_can_be_tried_again(tab):
    page = tab.open("playground")
    refusal = {"detail": "The service is overloaded."}
    outage = Interception(
        page, "**/recommend?*", lambda route: route.fulfill(status=503, json=refusal)
    )
    page.get_by_label("Length").select_option("5")
    expect(page.get_by_role("alert")).to_contain_text(refusal["detail"])
    outage.end()
    tab.button("Try again").click()
    assert len(tab.listed()) == 5
    tab.expect_error("503")


def test_the_keyboard_is_enough(tab, console):
    page = tab.open("playground")

    def tab_to(target):
        for _ in range(30):
            page.keyboard.press("Tab")
            if target.evaluate("node => node === document.activeElement"):
                break
        expect(target).to_be_focused()

    tab_to(page.get_by_label("Search the catalogue"))
    page.keyboard.type("onerror")
    expect(page.locator(".matches button")).to_have_count(1)
    page.keyboard.press("ArrowDown")
    # The search for the last letter may end only now, and must leave the focus on the match.
    with page.expect_response("**/search?*"):
        page.get_by_label("Search the catalogue").dispatch_event("input")
    tab.settle()
    expect(page.locator(".matches button")).to_be_focused()
    page.keyboard.press("Enter")
    expect(tab.panel("Clicks").get_by_role("link")).to_have_text(MARKUP)
    first = tab.listed()[0]
    top = page.locator(".picks button").first
    tab_to(top)
    page.keyboard.press("Enter")
    assert tab.listed() == console.ids(recent=["a0-1", first], track=False)
    expect(top).to_be_focused()


def test_a_context_goes_into_the_request(tab):
    page = tab.open("playground")
    page.get_by_label("Context").fill("country:DE, device:phone")
    with page.expect_response("**/recommend?*context=country%3ADE&context=device%3Aphone*") as sent:
        page.keyboard.press("Enter")
    assert sent.value.ok
    expect(tab.panel("The request")).to_contain_text("context=device:phone")


def test_similar_items_follow_the_clicks_and_the_relation(tab, console):
    def similar(*items):
        query = {"item": items, "relation": "alike", "track": False}
        return [item["id"] for item in console.http.get("/similar", params=query).json()["items"]]

    page = tab.open("playground", compare="similar")
    expect(tab.panel("Recommendations")).to_contain_text("click an item")
    tab.open("playground", compare="similar", recent=["a1-1", "a2-2"])
    with page.expect_request("**/similar?*relation=alike*"):
        page.get_by_label("Relation").select_option("alike")
    assert tab.listed() == similar("a2-2")
    page.get_by_label("View").select_option("basket")
    assert tab.listed() == similar("a1-1", "a2-2")


def test_a_whole_page_is_built_row_by_row_and_copied(tab):
    require_program("curl", "sudo apt-get install curl")
    page = tab.open("playground", compare="page", user="o'neil", rows=["together", "personal"])
    expect(tab.panel("Goes with the last click")).to_contain_text("Click an item")
    page.locator(".picks button").first.click()
    assert len(set(tab.listed())) == 10
    page.get_by_label("Add a row").select_option("scenario:home")
    assert len(set(tab.listed())) == 14
    tab.button("Remove the row Recommended").click()
    listed = tab.listed()
    assert len(listed) == 9
    command = tab.panel("The request").locator("pre").text_content()
    variables = environment(NEXTPICK_KEY=ADMIN_KEY, no_proxy="*")
    rows = json.loads(subprocess.check_output(["sh", "-c", command], env=variables))["rows"]
    assert [item["id"] for item in rows[0]["items"]] == listed[:5]
    assert [(row["user"], len(row["items"])) for row in rows] == [("o'neil", 5), ("o'neil", 4)]


def test_an_item_s_audience_leads_to_its_users(tab, console):
    members = console.http.post("/audience", json={"item": "a0-2", "k": 10}).json()["users"]
    page = tab.open("playground")
    page.get_by_label("Item to offer").fill("creme")
    page.keyboard.press("Enter")
    users = tab.panel("Who would want an item?").get_by_role("rowheader")
    expect(users).to_have_text([member["user"] for member in members])
    users.first.get_by_role("link").click()
    expect(tab.panel("Why is an item missing?")).to_contain_text(f"place {members[0]['position']}")
