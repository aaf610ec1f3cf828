"""A site on another loopback origin, and a visitor's browser that records what the script sends."""

import json
import math
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import jwt
from playwright.sync_api import expect

from tests.support.browser import Interception

WAIT_SECONDS = 120
ADMIN_KEY = "admin-key-0123456789"
PUBLIC_KEY = "public-key-0123456789"
SIGNING_KEY = "signing-key-0123456789-0123456789"
CONFIG = f"""
keys = {{ admin = ["{ADMIN_KEY}"], public = ["{PUBLIC_KEY}"], signing = ["{SIGNING_KEY}"] }}
catalogue.attributes = {{ url = "category", image = "category" }}
public = {{ fields = ["title", "aisle", "url", "image"], visitors_per_address = 1000 }}
[scenarios]
home = {{ k = 4, public = true }}
counted = {{ k = 4, public = true }}
related = {{ k = 4, public = true }}
recently_viewed = {{ public = true }}
odd = {{ k = 3, public = true, filter = {{ aisle = "odd" }} }}
private = {{ k = 4 }}
"""
HOME_ROW = '<nextpick-row id="home" scenario="home" link="/item?id={id}"></nextpick-row>'
RECENT_ROW = '<nextpick-row id="recent" scenario="recently_viewed" label="{id}"></nextpick-row>'


def token_for(user, seconds=900):
    now = int(time.time())
    return jwt.encode({"sub": user, "exp": now + seconds}, SIGNING_KEY, "HS256")


class Site(ThreadingHTTPServer):
    """It serves `pages`, which maps a path to its HTML and headers."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), PageHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.pages = {}


class PageHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        html, headers = self.server.pages.get(urlsplit(self.path).path, ("<p>Plain</p>", {}))
        self.send_response(200)
        for name, value in {"Content-Type": "text/html; charset=utf-8", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(html.encode())

    def log_message(self, *_):
        pass


@contextmanager
def open_site():
    with Site() as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        yield site
        site.shutdown()


class Device:
    """One browser profile, whose tabs share their storage."""

    def __init__(self, context, site, service):
        self.context = context
        self.site = site
        self.service = service
        self.errors = []
        self.requests = []
        context.on("weberror", lambda error: self.errors.append(str(error.error)))
        context.on("dialog", lambda dialog: (self.errors.append(dialog.message), dialog.dismiss()))
        context.on("request", lambda request: self.requests.append(request))
        context.on("console", lambda message: print(message.text))  # For a failure's report.
        self.page = context.new_page()

    def publish(self, path, body, data="", headers=None):
        """Put a page on the site. `data` is more attributes for its script tag."""
        source = f"{self.service.url}/nextpick.js"
        html = (
            '<!doctype html><meta name="viewport" content="width=device-width, initial-scale=1">'
            f'<body>{body}<script src="{source}" data-key="{PUBLIC_KEY}" {data} async></script>'
        )
        self.site.pages[path] = (html, headers or {})

    def open(self, body="", data="", headers=None, new_tab=False):
        path = f"/page{len(self.site.pages)}"
        self.publish(path, body, data, headers)
        page = self.context.new_page() if new_tab else self.page
        page.goto(self.site.url + path)
        return page

    def wait_until(self, condition):
        """Playwright handles the browser's events only while it is being called."""
        deadline = time.monotonic() + WAIT_SECONDS
        while not condition():
            assert time.monotonic() < deadline, "it never happened"
            self.page.wait_for_timeout(20)

    def intercept(self, route_name, handler, times=math.inf):
        return Interception(self.context, f"{self.service.url}/{route_name}?*", handler, times)

    def sent(self, route_name=""):
        """The bodies of the requests that the script has made to a route, or to any."""
        return [
            json.loads(request.post_data)
            for request in self.requests
            if request.method == "POST" and urlsplit(request.url).path.endswith(route_name)
        ]

    def stored(self):
        return self.page.evaluate("({...localStorage})")

    def visitor(self):
        self.wait_until(lambda: "nextpick:visitor" in self.stored())
        return self.stored()["nextpick:visitor"]

    def wait_for_empty_queue(self):
        self.wait_until(lambda: not any('"path"' in value for value in self.stored().values()))

    def events_of(self, user):
        response = self.service.http.get("/users", params={"user": user})
        events = [] if response.status_code == 404 else response.json()["events"]
        return sorted((event["type"], event["item"]) for event in events)

    def wait_for_events(self, user, *events):
        self.wait_until(lambda: len(self.events_of(user)) >= len(events))
        assert self.events_of(user) == sorted(events)


def cards(page, row):
    return page.locator(f"#{row} .nextpick-item")


def linked_items(page, row, count=4):
    expect(cards(page, row)).to_have_count(count)
    links = cards(page, row).locator("a").evaluate_all("links => links.map(link => link.href)")
    return [link.partition("id=")[2] for link in links]
