"""What the console and the metrics show of a version that has a live pipeline."""

from playwright.sync_api import expect

from tests.service.console.site import ADMIN_KEY, Tab
from tests.support.processes import Service


def test_the_replay_s_scores_and_the_live_reasons_are_shown(browser, trained_news, tmp_path):
    config = tmp_path / "config.toml"
    config.write_text(f'keys.admin = ["{ADMIN_KEY}"]')
    arguments = ("--home", tmp_path, "--registry", trained_news.registry, "--config", config)
    with Service(*arguments) as service, browser.new_context() as context:
        service.http.headers["Authorization"] = f"Bearer {ADMIN_KEY}"
        events = [{"user": f"fan {n}", "item": item} for n in range(200) for item in ("n5", "n9")]
        service.http.post("/events", json=events).raise_for_status()
        tab = Tab(context.new_page(), service.url)
        tab.open("models")
        scores = tab.panel("While live events are coming in").get_by_role("group", name="Scores")
        expect(scores).to_contain_text("follows")
        assert scores.evaluate("table => table.scrollHeight <= table.clientHeight")
        page = tab.open("playground", recent="n5")
        expect(page.locator(".picks .because").first).to_contain_text("n5 · Often chosen next")
        assert 'pipeline_requests_total{pipeline="live"}' in service.http.get("/metrics").text
        assert tab.errors == []
