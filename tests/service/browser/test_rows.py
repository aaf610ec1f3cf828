"""The `<nextpick-row>` element, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.service.browser.site import HOME_ROW, cards, linked_items

MARKUP = "<img src=x onerror=alert(1)>"
RELATED_ROW = '<nextpick-row id="related" scenario="related" item="a1-1" link="?id={id}">'
RELATED_ROW += "</nextpick-row>"
TEMPLATE = """<template>
    <a class="mine" href="{url}" title="{title}" onclick="{title}"><img src="{image}">{title}</a>
    <iframe src="{url}" srcdoc="{title}"></iframe>
</template>"""


@pytest.fixture(scope="module")
def odd_items(public_service, site):
    attributes = {
        "a5-1": {"title": MARKUP, "url": " JaVa\tScript:alert(2)", "image": "javascript:alert(3)"},
        "a5-2": {"title": "{url}", "url": "data:text/html,x", "image": "data:image/png,x"},
        "a5-3": {"title": "W" * 300, "url": "/good", "image": f"{site.url}/good.png"},
    }
    edits = [
        {"id": item, "attributes": values | {"aisle": "odd"}} for item, values in attributes.items()
    ]
    public_service.http.patch("/items", json=edits).raise_for_status()
    return sorted(values["title"] for values in attributes.values())


@pytest.mark.parametrize("template", ["", TEMPLATE], ids=["default", "template"])
def test_text_stays_text_and_only_http_urls_are_used(device, site, odd_items, template):
    page = device.open(f'<nextpick-row id="odd" scenario="odd">{template}</nextpick-row>')
    expect(cards(page, "odd")).to_have_count(3)
    assert sorted(text.strip() for text in cards(page, "odd").all_text_contents()) == odd_items
    urls = page.locator("#odd [href], #odd [src]").evaluate_all(
        "nodes => nodes.map(node => node.href ?? node.src)"
    )
    assert urls == [f"{site.url}/good", f"{site.url}/good.png"]
    expect(page.locator("#odd [onclick], #odd [srcdoc]")).to_have_count(0)
    expect(page.locator("#odd .mine[title]")).to_have_count(3 if template else 0)


def test_a_row_counts_as_shown_only_when_it_is_seen(device):
    page = device.open(f'{HOME_ROW}<div style="height: 300vh"></div>{RELATED_ROW}')
    expect(cards(page, "related")).to_have_count(4)
    device.wait_until(lambda: device.sent("/shown"))
    device.wait_for_empty_queue()
    assert len(device.sent("/shown")) == 1
    page.locator("#related").scroll_into_view_if_needed()
    device.wait_until(lambda: len(device.sent("/shown")) == 2)
    first, second = device.sent("/shown")
    assert first["receipts"] != second["receipts"]


def test_a_double_click_is_one_event_that_names_its_list(device, public_service):
    page = device.open(HOME_ROW.replace("/item?", "#"))
    item = linked_items(page, "home")[0]
    cards(page, "home").first.dblclick()
    device.wait_until(lambda: len(device.sent("/events")) > 1)
    device.wait_for_empty_queue()
    user = public_service.http.get("/users", params={"user": device.visitor()}).json()
    assert [(event["item"], bool(event["request_id"])) for event in user["events"]] == [
        (item, True)
    ]


def test_a_row_that_is_added_or_changed_later_is_filled_without_repeats(device):
    page = device.open(HOME_ROW)
    first = linked_items(page, "home")
    page.evaluate("""const copy = document.querySelector("#home").cloneNode();
        copy.id = "copy";
        document.body.append(copy)""")
    assert not set(first) & set(linked_items(page, "copy"))
    page.evaluate('document.querySelector("#copy").setAttribute("k", 2)')
    expect(cards(page, "copy")).to_have_count(2)
    assert linked_items(page, "home") == first


@pytest.mark.parametrize("fault", ['scenario="private"', 'scenario="home" filter="{oops"'])
def test_a_wrong_row_does_not_blank_the_others(device, fault):
    page = device.open(f'{HOME_ROW}<nextpick-row id="bad" {fault}></nextpick-row>{RELATED_ROW}')
    assert not set(linked_items(page, "home")) & set(linked_items(page, "related"))
    expect(cards(page, "bad")).to_have_count(0)


def test_an_outage_leaves_the_page_as_it_was_and_the_rows_recover(device):
    outage = device.intercept("page", lambda route: route.abort())
    page = device.open(HOME_ROW.replace("<nextpick-row", '<nextpick-row heading="For you"'))
    device.wait_until(lambda: outage.routes)
    assert page.locator("#home").bounding_box()["height"] == 0
    outage.end()
    page.evaluate('dispatchEvent(new Event("online"))')
    expect(page.get_by_role("heading")).to_have_text("For you")


def test_rows_work_under_a_strict_content_security_policy(device, public_service):
    policy = (
        f"default-src 'none'; script-src {public_service.url}; connect-src {public_service.url}; "
        "require-trusted-types-for 'script'"
    )
    device.context.add_init_script(
        'addEventListener("securitypolicyviolation", event => { throw event.violatedDirective })'
    )
    page = device.open(HOME_ROW, headers={"Content-Security-Policy": policy})
    expect(cards(page, "home")).to_have_count(4)
    expect(page.locator(".nextpick-items")).to_have_css("display", "flex")


def test_rows_work_by_keyboard_at_phone_width(device):
    device.page.set_viewport_size({"width": 320, "height": 600})
    page = device.open(f'<main style="display: grid">{HOME_ROW}</main>')
    items = linked_items(page, "home")
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    visitor = device.visitor()
    for link in page.get_by_role("link").all():
        page.keyboard.press("Tab")
        expect(link).to_be_focused()
        expect(link).to_be_in_viewport(ratio=0.9)
    page.keyboard.press("Enter")
    page.wait_for_url(f"**/item?id={items[-1]}")
    device.wait_for_events(visitor, ("click", items[-1]))
