"""The guide's commands and config, and the Python page's programs, run as they are printed."""

import csv
import json
import os
import re
import signal
import subprocess
import sys
import tomllib
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import httpx
import pytest

from nextpick.settings_loader import dump_path_settings, load_settings
from tests.support import shop
from tests.support.processes import environment, free_port, wait_until
from tests.support.programs import require_program

DOCS = Path(__file__).parents[2] / "docs"
NAMES = {"u0": "17850", "a1-1": "22423", "a1-2": "85123A", "a1-3": "POST"}
SUBSCRIBERS = {"17850", "u1", "u2", "u3"}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def guide_commands(example):
    """Those of the guide's first or second example. An indented line continues a command."""
    text = (DOCS / "guide.md").read_text().split("## A shop with rules of its own")[example]
    return re.split(r"\n(?=\S)", "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).strip())


def write_shopify_export(folder):
    """The made-up shop with two sizes of each product, of which only the large has a SKU."""
    handles = {item: f"product-{item}" for item, _, _ in shop.items()} | {"a1-1": "oak-tray"}
    products = []
    for item, aisle, _ in shop.items():
        status = "draft" if item.endswith("3") else "active"
        small_stock, large_stock = (0 if item.endswith(ends) else 9 for ends in ("4", ("4", "5")))
        products += [
            (handles[item], item, aisle, "Small", "", "shopify", small_stock, status, "1.jpg"),
            (handles[item], "", "", "Large", f"{item}-L", "shopify", large_stock, "", "2.jpg"),
            (handles[item], *[""] * 7, "3.jpg"),
        ]
    header = "Handle,Title,Type,Option1 Value,Variant SKU,Variant Inventory Tracker,"
    header += "Variant Inventory Qty,Status,Image Src"
    shop.write_csv(folder / "products_export.csv", header.split(","), products)

    orders = []
    for place, (user, item, time) in enumerate(shop.events()):
        moment = datetime.fromtimestamp(time, UTC)
        email = "jo@example.com" if user == "u0" else f"{user}@example.com"
        size, sku = ("Large", f"{item}-L") if place % 3 else ("Small", "")
        orders.append((f"#{user}-{moment:%j}", email, moment, 1, f"{item} - {size}", sku))
    header = "Name,Email,Created at,Lineitem quantity,Lineitem name,Lineitem sku"
    shop.write_csv(folder / "orders_export.csv", header.split(","), orders)


def write_export(folder):
    """The made-up shop under the guide's column names, with guests and returns."""
    rows = [
        (
            user,
            NAMES.get(item, item),
            -1 if place % 50 == 49 else 2,
            datetime.fromtimestamp(time - 13 * 365 * 86_400, UTC).strftime("%Y-%m-%d %H:%M:%S"),
            "" if user.endswith("7") else NAMES.get(user, user),
        )
        for place, (user, item, time) in enumerate(shop.events())
    ]
    header = ["InvoiceNo", "StockCode", "Quantity", "InvoiceDate", "CustomerID"]
    shop.write_csv(folder / "invoices.csv", header, rows)
    products = [
        (NAMES.get(item, item), f"{title} in {aisle}", 0.95 + place % 9)
        for place, (item, aisle, title) in enumerate(shop.items())
    ]
    shop.write_csv(folder / "products.csv", ["StockCode", "Description", "UnitPrice"], products)
    subscribers = [(user, "jo@example.com") for user in SUBSCRIBERS]
    shop.write_csv(folder / "subscribers.csv", ["CustomerID", "Email"], subscribers)


class Reader:
    """Types each command into a shell, and waits for those sent to the background to get going."""

    def __init__(self, folder):
        self.folder, self.port, self.background, self.outputs = folder, free_port(), [], {}
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.variables = environment(
            PATH=path, NEXTPICK_PORT=str(self.port), NEXTPICK_STEPS="60", no_proxy="*"
        )

    def type(self, command):
        line = command.replace(":8000", f":{self.port}").replace("curl ", "curl -sSf ")
        if line.startswith("export "):
            self.variables.update([line.removeprefix("export ").split("=")])
        elif line.endswith("&"):
            before = self.version()
            process = subprocess.Popen(
                f"exec {line[:-1]}",
                shell=True,
                cwd=self.folder,
                env=self.variables,
                process_group=0,
            )
            self.background.append(process)
            wait_until(lambda: self.version() not in (None, before), process)
        else:
            self.outputs[command] = self.run(["sh", "-c", line])

    def run(self, arguments):
        done = subprocess.run(
            arguments, cwd=self.folder, env=self.variables, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{arguments[-1]}\n{done.stderr}"
        return done

    def version(self):
        with suppress(httpx.TransportError):
            ready = httpx.get(f"http://127.0.0.1:{self.port}/readyz", timeout=60, trust_env=False)
            return ready.json()["model"]
        return None

    def output(self, ending):
        (done,) = [done for command, done in self.outputs.items() if command.endswith(ending)]
        return done

    def answer(self, ending):
        return json.loads(self.output(f"{ending}'").stdout)

    def rows(self, part):
        """Of the one page whose command has this text."""
        (done,) = [done for command, done in self.outputs.items() if part in command]
        return [row["items"] for row in json.loads(done.stdout)["rows"]]

    def users_in(self, name):
        with (self.folder / name).open(newline="") as file:
            return [row["user"] for row in csv.DictReader(file)]


@contextmanager
def following(commands, folder):
    require_program("curl", "sudo apt-get install curl")
    reader = Reader(folder)
    try:
        for command in commands:
            reader.type(command)
        yield reader
    finally:
        for process in reader.background:
            os.killpg(process.pid, signal.SIGTERM)
            process.wait()


def test_a_shopify_store_gets_its_rows_with_no_config(tmp_path):
    write_shopify_export(tmp_path)
    with following(guide_commands(0), tmp_path) as reader:
        rows = reader.rows("jo@example.com")
        together = reader.answer("fields=Title")["items"]
    inspected = reader.outputs[guide_commands(0)[0]]
    assert "Shopify orders" in inspected.stdout
    assert "Warning" not in inspected.stderr

    assert list(map(len, [*rows, together])) == [4, 8, 4, 4]
    again, personal, best, related = (
        [item["attributes"]["Title"] for item in row] for row in [*rows, together]
    )
    assert len({*again, *personal, *best}) == 16
    assert set(again) <= {item for user, item, _ in shop.events() if user == "u0"}
    assert "a1-1" not in related
    assert shop.aisle_of(related[0]) == 1
    assert not [title for title in again + personal + best + related if title[-1] in "34"]
    assert not [id_ for id_ in distinct_ids(*rows, together) if id_.endswith("5-L")]


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guide")
    write_export(folder)
    (folder / "shop.toml").write_text(*blocks("guide.md", "toml"))
    with following(guide_commands(1), folder) as reader:
        yield reader


def test_inspect_shows_guests_and_returns(reader):
    inspected = reader.output("--items products.csv").stdout
    assert "'InvoiceNo' stands in" in inspected
    assert "A negative value is a return." in inspected


def test_the_home_page_is_full_and_follows_an_order(reader):
    endings = ("home&user=17850", "user=cookie-7f3a", "explain=true")
    pages = [reader.answer(ending) for ending in endings]
    assert [page["personalized"] for page in pages] == [True, False, True]
    assert [len(page["items"]) for page in pages] == [12] * 3
    assert {item["why"]["because"] for item in pages[2]["items"]} - {None} == {"22423"}
    assert "POST" not in {item["id"] for page in pages for item in page["items"]}


def distinct_ids(*rows):
    return {item["id"] for row in rows for item in row}


def test_the_home_page_s_rows_are_full_and_share_no_product(reader):
    rows = reader.rows('"scenario": "new_arrivals"')
    assert list(map(len, rows)) == [4, 12, 6, 6, 6]
    assert len(distinct_ids(*rows)) == 34
    bought = {NAMES.get(item, item) for user, item, _ in shop.events() if user == "u0"}
    assert distinct_ids(rows[0]) <= bought | {"22423"}


def test_the_product_page(reader):
    assert len(reader.answer("relation=together&item=22423")["items"]) == 6
    viewed, together, alike = reader.rows('"relation": "alike"')
    assert viewed[0]["id"] == "85123A"
    assert len(distinct_ids(together, alike) - distinct_ids(viewed) - {"22423"}) == 12


def test_the_basket(reader):
    additions, usual = reader.rows('"scenario": "basket"')
    assert [item["attributes"]["UnitPrice"] < 5 for item in additions] == [True] * 4
    assert len(distinct_ids(additions, usual) - {"22423", "85123A"}) == 8


def test_edits_take_effect(reader):
    assert reader.answer("user=17850&item=85123A")["stage"] == "hidden"
    assert reader.answer("item=99001")["personalized"]


def test_the_mailings_have_only_subscribers(reader):
    assert sorted(reader.users_in("mailing.csv")) == sorted([*SUBSCRIBERS] * 5)
    assert sorted(reader.users_in("campaign.csv")) == sorted(SUBSCRIBERS)


def test_a_mailing_to_everybody_has_customers_but_no_guests(reader):
    reader.type("nextpick recommend --all --out everybody.csv")
    assert len(set(reader.users_in("everybody.csv"))) == shop.USERS * 9 // 10


def test_the_python_page_runs(reader):
    def run(program):
        program = program.replace(":8000", f":{reader.port}")
        # The page's timeout suits a site, but a busy machine can pause for longer.
        program = re.sub(r"timeout=\d+", "timeout=60", program)
        return reader.run([sys.executable, "-c", program]).stdout

    asking, writing = map(run, blocks("python.md", "python"))
    assert asking.endswith("It is hidden.\n")
    assert writing.count("RecommendedItem(") == 3


@pytest.mark.parametrize("page", ["site.md", "commands.md"])
@pytest.mark.usefixtures("default_timeouts")
def test_the_example_configs_are_accepted(tmp_path, page):
    text = "\n".join(blocks(page, "toml"))
    (tmp_path / "config.toml").write_text(text)
    settings = load_settings(tmp_path / "config.toml")
    given = tomllib.loads(text)
    path_sections = dump_path_settings(settings)
    assert settings.model_fields_set - {"path_sections"} == given.keys() - path_sections.keys()
    for name in given.keys() & path_sections.keys():
        assert path_sections[name].items() >= given[name].items()
