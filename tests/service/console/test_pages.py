from playwright.sync_api import expect

from tests.service.console.site import ADMIN_KEY, MARKUP, PAGES_KEY, PICTURES


def test_signing_in_takes_the_admin_key_and_lasts_for_the_tab(tab):
    page = tab.page
    assert page.goto(f"{tab.url}#/models").status == 401
    tab.sign_in(PAGES_KEY)
    expect(page.get_by_role("alert")).to_contain_text("not an admin key")
    tab.sign_in(ADMIN_KEY)
    expect(tab.panel("Versions")).to_be_visible()
    page.reload()
    expect(tab.panel("Versions")).to_be_visible()
    tab.button("Sign out").click()
    expect(page.get_by_label("Admin key")).to_be_focused()
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0
    for status in ("401", "403", "401"):
        tab.expect_error(status)


def test_markup_is_text_and_only_allowed_pictures_load(tab):
    page = tab.open("items", item="a0-1", q="a0-1")
    expect(page.get_by_role("heading", name=MARKUP)).to_be_visible()
    expect(tab.panel("Attributes")).to_contain_text("javascript:alert(2)")
    assert page.locator(".item img, .browser img").count() == 0
    tab.open("playground", recent="a0-0", filter='{"photo": {"$exists": true}}', user=MARKUP)
    assert sorted(tab.listed()) == ["a0-1", "a0-2", "a0-3"]
    expect(page.locator(".picks .title").get_by_text(MARKUP)).to_be_visible()
    expect(page.locator("main img")).to_have_attribute("src", f"{PICTURES}/2.svg")
    expect(page.locator("main img")).to_have_js_property("naturalWidth", 8)


def test_an_item_is_found_described_and_hidden(tab, console):
    page = tab.open("items", item="nothing")
    expect(page.get_by_text("There is no item “nothing”")).to_be_visible()
    page.get_by_label("Search the catalogue").fill("BRULEE")
    page.keyboard.press("Enter")
    expect(tab.panel("Attributes")).to_contain_text("aisle0")
    expect(tab.panel("EGES's attribute weights")).to_contain_text("Its own ID")
    expect(tab.panel("eges").get_by_role("link")).to_have_count(6)
    for hidden, notice in ((True, "Hidden"), (False, "recommended again")):
        page.get_by_role("switch").set_checked(hidden)
        expect(page.locator("#notice")).to_contain_text(notice)
        expect(page.locator(".browser .tag")).to_have_count(int(hidden))
        assert console.http.get("/items?item=a0-2").json()["hidden"] is hidden


def test_promoting_and_rolling_back_ask_first(tab, console):
    def live():
        return console.http.get("/models").json()["live"]

    old, new = (entry["version"] for entry in console.http.get("/models").json()["versions"])
    page = tab.open("models")
    expect(tab.panel("With seen items hidden")).to_contain_text("Fusion weight")
    tab.button(f"Promote {new}").click()
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert live() == old
    for opener, action, version in ((f"Promote {new}", "Promote", new), (*["Roll back"] * 2, old)):
        tab.button(opener).click()
        page.get_by_role("dialog").get_by_role("button", name=action).click()
        expect(page.get_by_role("row", name=f"{version} live")).to_be_visible()
        assert live() == version
        # Until the worker has switched, the page redraws itself, which could swallow a click.
        expect(page.get_by_text("This worker answers from")).to_have_count(0)


def test_results_show_rates_and_an_experiment_with_its_plot(tab, console):
    total = console.http.get("/results?scenario=home").json()["total"]
    page = tab.open("results", scenario="home")
    expect(page.locator(".tiles")).to_contain_text(f"{total['clicks']} clicks")
    expect(tab.panel("By position").get_by_role("rowheader")).to_have_text(["1", "2", "3", "4"])
    expect(tab.panel("By path")).to_contain_text("popular")
    expect(tab.panel("worth")).to_contain_text("personal does better than control")
    plot = page.get_by_role("img", name="Lift of personal by day")
    history = console.http.get("/experiments").json()["experiments"][0]["variants"][1]["history"]
    assert plot.locator("circle").count() == sum(bool(day["interval"]) for day in history) > 1
    assert "NaN" not in plot.inner_html()
    tab.open("results", scenario="unused")
    expect(page.get_by_text("No lists were logged")).to_be_visible()


def test_no_page_scrolls_sideways_on_a_phone(tab):
    tab.page.set_viewport_size({"width": 375, "height": 700})
    for name, state in (
        ("playground", {"user": "u5", "recent": "late", "why": "late", "scenario": "home"}),
        ("items", {"item": "late", "q": "www"}),
        ("playground", {"recent": "late", "compare": "paths"}),
        ("playground", {"recent": "late", "compare": "page"}),
        ("models", {}),
        ("results", {}),
    ):
        page = tab.open(name, **state)
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, name
