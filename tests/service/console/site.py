"""The shop as the console's tests set it up, and a browser tab that watches for errors."""

from urllib.parse import urlencode

from playwright.sync_api import expect

ADMIN_KEY = "admin-key-0123456789"
PAGES_KEY = "pages-key-0123456789"
PICTURES = "https://pictures.invalid"
"""The browser's requests to it are answered by the test."""

CONFIG = f"""
keys = {{ admin = ["{ADMIN_KEY}"], recommend = ["{PAGES_KEY}"] }}
console = {{ picture = "photo", picture_origins = ["{PICTURES}"] }}
catalogue.attributes = {{ photo = "category" }}
scenarios.home = {{ k = 4 }}
[experiments.worth]
scenarios = ["home"]
variants = {{ control = {{ paths = ["popular"] }}, personal = {{}} }}
"""
MARKUP = "<img src=x onerror=alert(1)>"
EDITS = [
    {"id": "a0-1", "attributes": {"title": MARKUP, "photo": "javascript:alert(2)"}},
    {"id": "a0-2", "attributes": {"title": "Crème brûlée", "photo": f"{PICTURES}/2.svg"}},
    {"id": "a0-3", "attributes": {"photo": "https://elsewhere.invalid/3.svg"}},
    {"id": "late", "attributes": {"title": "W" * 300, "aisle": "aisle0"}},
]


class Tab:
    """A browser tab on the console, which collects the errors that the page reports."""

    def __init__(self, page, url):
        self.page = page
        self.url = f"{url}/console"
        self.errors = []
        page.on(
            "console", lambda message: message.type == "error" and self.errors.append(message.text)
        )
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("dialog", lambda dialog: (self.errors.append(dialog.message), dialog.dismiss()))

    def open(self, name, **state):
        """The first time, it signs in."""
        is_first = self.page.url == "about:blank"
        # A new hash is drawn after `goto` returns, and the old page must not pass for the new one.
        self.page.evaluate("document.querySelector('main')?.replaceChildren()")
        self.page.goto(f"{self.url}#/{name}?{urlencode(state, doseq=True)}")
        if is_first:
            self.sign_in(ADMIN_KEY)
            self.expect_error("401")
        expect(self.page.get_by_role("heading", level=1)).to_have_text(name.title())
        self.settle()
        return self.page

    def sign_in(self, key):
        self.page.get_by_label("Admin key").fill(key)
        self.page.keyboard.press("Enter")

    def expect_error(self, text):
        """One error that the test expects, and that must have happened."""
        self.errors.remove(next(error for error in self.errors if text in error))

    def settle(self):
        expect(self.page.locator("[aria-busy]")).to_have_count(0)

    def panel(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def listed(self):
        self.settle()
        details = self.page.locator(".picks .caption .details").all_text_contents()
        return [text.split()[0].removeprefix("#") for text in details]
