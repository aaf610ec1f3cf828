"""The storefront that `nextpick demo` serves."""

import shutil

from playwright.sync_api import expect

from nextpick.registry.registry import Registry
from tests.support.load import publish_copy
from tests.support.processes import Service

MARKUP = '<b>"$key"</b>'


def test_the_demo_serves_a_storefront_and_stays_open_without_keys(browser, trained, tmp_path):
    shutil.copytree(trained[0], tmp_path / "models")
    registry = Registry(str(tmp_path / "models"))
    registry.promote(publish_copy(registry, demo=True))
    with Service("--home", tmp_path, command="demo") as demo, browser.new_page() as page:
        assert f"{demo.url}/storefront/" in demo.output()
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        page.set_viewport_size({"width": 375, "height": 700})
        page.goto(f"{demo.url}/storefront")
        poster = page.locator(".poster").first
        title = poster.locator("strong").inner_text()
        poster.click()
        expect(page.get_by_role("heading", level=1)).to_have_text(title)
        expect(page.get_by_role("heading", name="More like this")).to_be_visible()
        page.get_by_role("link", name="nextpick films").click()
        expect(page.locator("[scenario=storefront_recent] strong")).to_have_text([title])
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        assert all(url.startswith(demo.url) for url in requested)

        demo.http.post("/events", json={"user": "me", "item": "a1-1"}).raise_for_status()
        assert demo.recommend(user="me")["personalized"]
        assert demo.http.get("/console").status_code == 200
        edit = {"id": "a1-1", "attributes": {"title": MARKUP}}
        demo.http.patch("/items", json=[edit]).raise_for_status()
        page.goto(f"{demo.url}/storefront/item?id=a1-1")
        expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
        assert demo.http.get("/storefront/item?id=nothing").status_code == 404


def test_serve_has_no_storefront(public_service):
    for path in ("/storefront", "/storefront/", "/storefront/item?id=a1-1"):
        assert public_service.http.get(path).status_code == 404
