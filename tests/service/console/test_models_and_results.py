"""What the Models and Results pages say of unusual versions and experiments."""

import shutil

import pytest
from playwright.sync_api import expect

from nextpick.registry.metadata import GateFindings
from nextpick.registry.registry import Registry
from nextpick.stages.workspace import open_workspace
from tests.service.console.site import ADMIN_KEY, Tab
from tests.support.processes import Service, wait_until

pytestmark = pytest.mark.slow

SKIP_REASON = "12 users have held-out cases that the live version lacks"
REFUSAL = "The distinct user-item pairs shrank by 90%."
COMPARISON = {"users": 300, "candidate": 0.2, "live": 0.19, "change": 0.05, "interval": [0, 0.1]}
GATES = {
    "complete": {"verdict": "passed", "comparison": COMPARISON, "overlap": 0.9},
    "skipped": {"verdict": "passed", "skipped": SKIP_REASON},
    "disjoint": {"verdict": "passed", "comparison": COMPARISON, "comparable": 0, "exported": 900},
    "refused": {"verdict": "refused", "reasons": [REFUSAL], "skipped": SKIP_REASON},
}
CONFIG = f"""
keys.admin = ["{ADMIN_KEY}"]
experiments.young.variants = {{ control = {{}}, new = {{}} }}
"""
CLIPPED = """() => [...document.querySelectorAll("main svg text, main td")].filter((node) => {
  const inner = node.getBoundingClientRect();
  const outer = node.closest("svg, .scroll").getBoundingClientRect();
  return inner.left < outer.left - 0.5 || inner.right > outer.right + 0.5;
}).map((node) => node.textContent)"""


@pytest.fixture(scope="module")
def site(trained, tmp_path_factory):
    """A service with a version of each kind, whose names are in `site.versions`."""
    home = tmp_path_factory.mktemp("versions")
    shutil.copytree(trained[0], home / "models")
    (home / "config.toml").write_text(CONFIG)
    registry = Registry(str(home / "models"))
    live = registry.require_live_version()
    metadata = registry.manifest(live).metadata

    def publish(recorded):
        with open_workspace(registry.drafts) as workspace:
            shutil.copytree(registry.verified_folder(live), workspace.draft.root)
            return registry.publish(workspace.draft.root, recorded).version

    versions = {}
    for kind, findings in GATES.items():
        gate = GateFindings(against=live, missing_pairs=0.01, **{"reasons": []} | findings)
        versions[kind] = publish(metadata.model_copy(update={"gate": gate}))
    versions["reindexed"] = publish(metadata.copy_for_reindexing(versions["skipped"]))
    with Service("--home", home, "--config", home / "config.toml") as service:
        service.http.headers["Authorization"] = f"Bearer {ADMIN_KEY}"
        service.versions = versions
        service.registry = registry
        yield service


@pytest.fixture
def site_tab(browser, site):
    with browser.new_context() as context:
        tab = Tab(context.new_page(), site.url)
        yield tab
        assert tab.errors == []


def test_the_gate_s_panel_says_what_was_and_was_not_checked(site_tab, site):
    panel = site_tab.panel("The gate")
    for kind, phrases in {
        "complete": ["a change of +5%", "90.0% of its top 10", "1.0% of the live version's pairs"],
        "skipped": ["passed, scores not compared", SKIP_REASON, "no held-out events"],
        "disjoint": ["passed, partly checked", "only the size was checked"],
        "refused": [REFUSAL],
        "reindexed": ["nextpick index", site.versions["skipped"], "scores not compared"],
    }.items():
        site_tab.open("models", version=site.versions[kind])
        for phrase in phrases:
            expect(panel).to_contain_text(phrase)
        expect(panel.locator(".good")).to_have_count(int(kind == "complete"))
    expect(site_tab.panel("Versions").locator(".good")).to_have_count(1)
    expect(site_tab.panel("Versions")).to_contain_text("reindexed")


def test_back_closes_the_dialog_and_promotes_nothing(site_tab, site):
    live = site.registry.live_version()
    site_tab.open("results")
    page = site_tab.open("models")
    site_tab.button(f"Promote {site.versions['refused']}").click()
    expect(page.get_by_role("dialog")).to_contain_text(REFUSAL)
    page.go_back()
    expect(page.get_by_role("heading", level=1)).to_have_text("Results")
    expect(page.locator("dialog")).to_have_count(0)
    assert site.http.get("/models").json()["live"] == live


def test_a_refused_promotion_stays_on_the_page_with_its_reason(site_tab, site):
    version = site.versions["disjoint"]
    folder = site.registry.verified_folder(version)
    page = site_tab.open("models")
    page.clock.install()
    site_tab.button(f"Promote {version}").click()
    moved = shutil.move(folder, folder.parents[2] / "moved")
    try:
        page.get_by_role("dialog").get_by_role("button", name="Promote").click()
        alert = page.get_by_role("alert")
        expect(alert).to_contain_text(f"Promoting {version} failed.")
        site_tab.settle()
    finally:
        shutil.move(moved, folder)
    page.clock.fast_forward(60_000)
    expect(alert).to_contain_text("no version")
    site_tab.button("Dismiss").click()
    expect(alert).to_have_count(0)
    site_tab.expect_error("409")


def test_a_young_experiment_shows_the_users_and_days_that_it_needs(site_tab, site):
    for user in range(20):
        answer = site.http.get("/recommend", params={"user": f"u{user}"}).json()
        if user % 2:
            event = {"user": f"u{user}", "item": answer["items"][0]["id"]}
            site.http.post("/events", json=event | {"request_id": answer["request_id"]})

    def has_estimate():
        (experiment,) = site.http.get("/experiments").json()["experiments"]
        return experiment["variants"][1]["needed"]

    wait_until(has_estimate, site.process)
    page = site_tab.open("results")
    expect(site_tab.panel("young")).to_contain_text("more users, or")
    table = page.get_by_role("group", name="What “new” needs for a verdict")
    expect(table.get_by_role("rowheader", name="+10%")).to_be_visible()
    page.set_viewport_size({"width": 320, "height": 700})
    assert page.evaluate(CLIPPED) == []
    site_tab.open("models", version=site.versions["skipped"])
    assert page.evaluate(CLIPPED) == []


@pytest.mark.parametrize("width", [320, 375, 800])
def test_no_figure_or_sign_is_cut_off_on_a_narrow_screen(tab, width):
    tab.page.set_viewport_size({"width": width, "height": 700})
    page = tab.open("results")
    expect(page.locator("svg text").get_by_text("+").first).to_be_visible()
    assert page.evaluate(CLIPPED) == []
