"""The script's events, visitors, sign-in and consent, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.service.browser.site import HOME_ROW, RECENT_ROW, cards, linked_items, token_for
from tests.service.console.site import Tab

VIEW = ("view", "a1-1")
VIEWED = 'data-item="a1-1"'


def test_a_plain_page_shows_lists_that_follow_a_click_through_sign_in(device, public_service):
    rows = HOME_ROW.replace('scenario="home"', 'scenario="counted"') + RECENT_ROW
    device.publish("/item", rows)
    page = device.open(rows)
    before = linked_items(page, "home")
    assert [len(body["rows"]) for body in device.sent("/page")] == [2]

    cards(page, "home").first.get_by_role("link").click()
    expect(cards(page, "recent")).to_have_text([before[0]])
    after = linked_items(page, "home")
    assert before[0] not in after

    visitor = device.visitor()
    device.open(rows, f'data-token="{token_for("ada")}"')
    expect(cards(page, "recent")).to_have_text([before[0]])
    assert device.sent("/page")[-1].keys() == {"token", "context", "rows"}
    assert before[0] not in linked_items(page, "home")
    assert device.events_of("ada") == [("click", before[0])]
    assert [body["from"] for body in device.sent("/users/merge")] == [visitor]

    def clicks():
        return public_service.http.get("/results?scenario=counted").json()["total"]["clicks"]

    device.wait_until(clicks)
    console = Tab(device.context.new_page(), public_service.url)
    results = console.open("results", scenario="counted")
    expect(results.locator(".tiles")).to_contain_text("1 click")


def test_the_script_is_under_6_kb_and_is_cached(public_service):
    response = public_service.http.get("/nextpick.js", headers={"Authorization": ""})
    assert response.headers["Content-Encoding"] == "gzip"
    assert response.num_bytes_downloaded < 6000
    plain = public_service.http.get("/nextpick.js", headers={"Accept-Encoding": "identity"})
    assert plain.num_bytes_downloaded == len(response.content)
    headers = {"If-None-Match": response.headers["ETag"]}
    assert public_service.http.get("/nextpick.js", headers=headers).status_code == 304


def test_calls_made_before_the_script_loads_are_kept_and_a_wrong_one_costs_no_other(device):
    device.open(
        """<script>
        window.nextpick = [["nothing"], ["track", "add_to_cart", "a1-2"]];
        nextpick.push(["track", "purchase", [{item: "a1-2", value: 2}, "a1-3"]]);
    </script>""",
        VIEWED,
    )
    visitor = device.visitor()
    assert re.fullmatch("nextpick-visitor:[0-9a-f]{32}", visitor)
    purchases = [("purchase", "a1-2"), ("purchase", "a1-3")]
    device.wait_for_events(visitor, VIEW, ("add_to_cart", "a1-2"), *purchases)


def test_the_context_of_the_script_tag_goes_with_events_and_rows(device, public_service):
    page = device.open(RECENT_ROW, VIEWED + """ data-context='{"country": "de"}'""")
    expect(cards(page, "recent")).to_have_text(["a1-1"])
    user = public_service.http.get("/users", params={"user": device.visitor()}).json()
    assert user["events"][0]["context"] == device.sent("/page")[0]["context"] == {"country": "de"}


def test_an_event_whose_answer_is_lost_is_sent_again_and_counts_once(device):
    device.intercept("events", lambda route: (route.fetch(), route.abort()), times=1)
    device.open(data=VIEWED)
    device.wait_until(lambda: len(device.sent("/events")) > 1)
    device.wait_for_empty_queue()
    assert device.events_of(device.visitor()) == [VIEW]


def test_the_next_page_sends_what_an_outage_held_back_before_it_asks_for_rows(device):
    outage = device.intercept("events", lambda route: route.abort())
    device.open(data=VIEWED)
    device.wait_until(lambda: outage.routes)
    device.page.goto(device.site.url)
    outage.end()
    page = device.open(RECENT_ROW)
    expect(cards(page, "recent")).to_have_text(["a1-1"])


def test_a_row_waits_for_an_event_that_is_queued_while_an_earlier_one_is_sent(device):
    held = device.intercept("events", lambda route: None, times=2).routes
    page = device.open(RECENT_ROW, VIEWED)
    device.wait_until(lambda: held)
    # Timers run in order, so the row is waiting for the first event by the end of this one.
    page.evaluate("new Promise(resolve => setTimeout(resolve))")
    page.evaluate('nextpick.track("view", "a2-2"); nextpick.refresh()')
    held[0].continue_()
    device.wait_until(lambda: len(held) == 2)
    assert device.sent("/page") == []
    held[1].continue_()
    expect(cards(page, "recent")).to_have_text(["a2-2", "a1-1"])


def test_events_are_sent_while_the_page_closes(device):
    device.open()
    page = device.open(data=VIEWED, new_tab=True)
    page.evaluate("""addEventListener("pagehide", () => {
        nextpick.track("add_to_cart", "a1-2");
        nextpick.track("purchase", "a1-2");
    })""")
    visitor = device.visitor()
    page.goto(device.site.url)
    device.wait_for_events(visitor, VIEW, ("add_to_cart", "a1-2"), ("purchase", "a1-2"))


@pytest.mark.parametrize(
    "fault",
    [
        'Object.defineProperty(window, "localStorage", {get() { throw Error("blocked") }})',
        'Storage.prototype.setItem = () => { throw Error("full") }',
    ],
)
def test_a_page_works_when_storage_throws(device, fault):
    device.context.add_init_script(fault)
    page = device.open(RECENT_ROW, VIEWED)
    expect(cards(page, "recent")).to_have_text(["a1-1"])


def test_an_expired_token_is_renewed_and_no_event_is_lost(device):
    page = device.open(RECENT_ROW)
    page.evaluate(
        """tokens => {
            nextpick.signIn(async () => tokens.shift());
            nextpick.track("view", "a1-1");
        }""",
        [token_for("bea", seconds=-3600), token_for("bea")],
    )
    device.wait_for_events("bea", VIEW)
    expect(cards(page, "recent")).to_have_text(["a1-1"])


def test_events_under_an_expired_token_wait_for_that_account_alone(device):
    page = device.open(HOME_ROW, f'{VIEWED} data-token="{token_for("cy", seconds=-3600)}"')
    expect(cards(page, "home")).to_have_count(4)
    device.open(RECENT_ROW, f'data-item="a2-2" data-token="{token_for("dee")}"')
    expect(cards(page, "recent")).to_have_text(["a2-2"])
    device.open(data=f'data-token="{token_for("cy")}"')
    device.wait_for_events("cy", VIEW)


def test_signing_out_in_one_tab_starts_a_new_visitor_in_all(device):
    token = token_for("eve")
    first = device.open(RECENT_ROW, f'{VIEWED} data-token="{token}"')
    expect(cards(first, "recent")).to_have_text(["a1-1"])
    second = device.open(RECENT_ROW, f'data-token="{token}"', new_tab=True)
    expect(cards(second, "recent")).to_have_text(["a1-1"])
    assert token not in str(device.stored())

    second.evaluate("nextpick.signOut()")
    expect(cards(second, "recent")).to_have_count(0)
    expect(cards(first, "recent")).to_have_count(0)
    first.evaluate('nextpick.track("view", "a2-2"); nextpick.refresh()')
    expect(cards(first, "recent")).to_have_text(["a2-2"])
    assert device.events_of("eve") == [VIEW]
    assert "eve" not in device.stored().values()


def test_a_page_restored_after_a_sign_out_drops_the_account(device):
    page = device.open(RECENT_ROW, f'{VIEWED} data-token="{token_for("fay")}"')
    expect(cards(page, "recent")).to_have_text(["a1-1"])
    # A page in the back-forward cache misses storage events, as it does those of its own writes.
    page.evaluate("""localStorage.removeItem("nextpick:account");
        dispatchEvent(new PageTransitionEvent("pageshow", {persisted: true}));
        nextpick.track("view", "a2-2")""")
    expect(cards(page, "recent")).to_have_text(["a2-2"])
    assert device.events_of("fay") == [VIEW]


def test_a_visitor_whom_the_backend_merged_is_replaced(device, public_service):
    page = device.open(RECENT_ROW, VIEWED)
    expect(cards(page, "recent")).to_have_text(["a1-1"])
    visitor = device.visitor()
    merge = {"from": visitor, "into": "gus"}
    public_service.http.post("/users/merge", json=merge).raise_for_status()
    device.open(HOME_ROW + RECENT_ROW)
    expect(cards(page, "home")).to_have_count(4)
    expect(cards(page, "recent")).to_have_count(0)
    assert device.visitor() != visitor


def test_nothing_is_stored_or_sent_before_consent_or_after_it_is_withdrawn(device):
    page = device.open(RECENT_ROW, f'{VIEWED} data-consent="wait"')
    page.evaluate('nextpick.refresh(); dispatchEvent(new Event("pagehide"))')
    # Timers run in order, so the script's own has run by the end of this one.
    page.evaluate("new Promise(resolve => setTimeout(resolve))")
    assert (device.stored(), device.sent(), device.context.cookies()) == ({}, [], [])

    page.evaluate("nextpick.consent(true)")
    expect(cards(page, "recent")).to_have_text(["a1-1"])
    visitor = device.visitor()
    other = device.open(RECENT_ROW, 'data-consent="wait"', new_tab=True)
    other.evaluate("nextpick.consent(true)")
    expect(cards(other, "recent")).to_have_text(["a1-1"])

    other.evaluate("nextpick.consent(false)")
    for tab in (page, other):
        expect(cards(tab, "recent")).to_have_count(0)
        tab.evaluate('nextpick.track("view", "a2-2")')
    device.wait_until(lambda: device.stored() == {})

    page.evaluate('nextpick.consent(true); nextpick.track("view", "a3-3")')
    expect(cards(page, "recent")).to_have_text(["a3-3"])
    assert device.visitor() != visitor
    sent = {event["item"] for body in device.sent("/events") for event in body["events"]}
    assert sent == {"a1-1", "a3-3"}
