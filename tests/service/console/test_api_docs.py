"""The /docs page, in a browser that can reach only the service, under a path prefix."""

import shutil

import pytest
from playwright.sync_api import expect

from nextpick.registry.registry import Registry
from tests.service.console.site import ADMIN_KEY, PAGES_KEY
from tests.support.load import publish_copy
from tests.support.processes import Service

pytestmark = pytest.mark.slow

PREFIX = "/shop/recs"


@pytest.fixture(scope="module", params=["with keys", "without keys"])
def service(request, trained, tmp_path_factory):
    """It has an earlier version to roll back to."""
    home = tmp_path_factory.mktemp("docs")
    shutil.copytree(trained[0], home / "models")
    registry = Registry(str(home / "models"))
    registry.promote(publish_copy(registry))
    has_keys = request.param == "with keys"
    variables = {"NEXTPICK_KEYS__ADMIN": ADMIN_KEY} if has_keys else {}
    with Service("--home", home, **variables) as running:
        running.has_keys = has_keys
        yield running


@pytest.fixture
def page(browser, service):
    """A test fails if the page asks for anything outside the prefix, or breaks its policy."""
    problems = []

    def act_as_proxy(route):
        url = route.request.url
        if url.startswith(f"{service.url}{PREFIX}/"):
            route.continue_(url=url.replace(PREFIX, "", 1))
        else:
            problems.append(url)
            route.abort()

    with browser.new_context(reduced_motion="reduce") as context:
        context.route("**/*", act_as_proxy)
        page = context.new_page()
        page.on("console", lambda line: line.type == "error" and problems.append(line.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        yield page
    assert problems == []


def execute(page, method, path):
    """Send an operation's example as a person would, and return the response."""
    summary = page.locator(f'.opblock-summary-path[data-path="{path}"]')
    operation = page.locator(f".opblock-{method}").filter(has=summary)
    operation.locator(".opblock-summary-control").click()
    operation.get_by_role("button", name="Try it out").click()
    with page.expect_response(lambda response: response.request.method == method.upper()) as sent:
        operation.get_by_role("button", name="Execute").click()
    expect(operation.locator(".live-responses-table")).to_be_visible()
    return sent.value


def test_the_page_sends_examples_through_a_prefix_with_no_outside_network(page, service):
    policy = page.goto(f"{service.url}{PREFIX}/docs").headers["content-security-policy"]
    assert "default-src 'none'; script-src 'self';" in policy
    assert "unsafe" not in policy
    if service.has_keys:
        page.get_by_role("button", name="Authorize", exact=True).click()
        page.locator(".modal-ux input").fill(ADMIN_KEY)
        with page.expect_response("**/openapi.json") as reloaded:
            page.get_by_role("button", name="Apply credentials").click()
        reloaded.value.finished()
        page.locator(".modal-ux .btn-done").click()
        page.locator('.opblock-summary-path[data-path="/rank"]').click()
        expect(page.locator(".body-param__example")).not_to_contain_text("example-item")
    for method, path in (("get", "/similar"), ("post", "/audience"), ("post", "/events")):
        response = execute(page, method, path)
        assert response.status == 200, response.text()


def test_every_route_accepts_its_example(service):
    headers = {"Authorization": f"Bearer {ADMIN_KEY}"}
    paths = service.http.get("/openapi.json", headers=headers).json()["paths"]
    for path, operations in paths.items():
        # Writing comes before reading, and that before deleting.
        for method in filter(operations.get, ("put", "patch", "post", "get", "delete")):
            operation = operations[method]
            body = None
            if "requestBody" in operation:
                body = operation["requestBody"]["content"]["application/json"]["example"]
            required = [each for each in operation.get("parameters", ()) if each["required"]]
            query = {each["name"]: each["example"] for each in required}
            response = service.http.request(method, path, params=query, json=body, headers=headers)
            assert response.is_success, (method, path, response.text)


def test_the_document_names_a_real_item_only_to_an_admin(console):
    def example_item(key):
        document = console.http.get("/openapi.json", headers={"Authorization": f"Bearer {key}"})
        content = document.json()["paths"]["/audience"]["post"]["requestBody"]["content"]
        return content["application/json"]["example"]["item"]

    assert example_item("wrong") == example_item(PAGES_KEY) == "example-item"
    assert example_item(ADMIN_KEY) != "example-item"


def test_a_trailing_slash_leads_to_the_page_under_any_prefix(console):
    assert console.http.get("/docs/").headers["Location"] == "../docs"


def test_each_operation_is_titled_with_its_first_sentence(console):
    paths = console.http.get("/openapi.json").json()["paths"]
    assert paths["/rank"]["post"]["summary"] == "Order the given items for a user, best first"
    titles = [each["summary"] for operations in paths.values() for each in operations.values()]
    assert [title for title in titles if "\n" in title] == []


def test_the_service_s_bare_address_names_the_console_and_the_docs(console):
    response = console.http.get("/")
    assert response.status_code == 404
    assert "/console" in response.json()["detail"]
    assert "/docs" in response.json()["detail"]
