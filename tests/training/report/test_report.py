import html
import json
import os
import re
import subprocess

import numpy as np
import pytest

from nextpick_training.report.destination import require_writable
from nextpick_training.report.html import render_page
from nextpick_training.report.item_map import choose_colour_attribute, project_to_plane
from nextpick_training.report.samples import item_titles, sample_users
from nextpick_training.report.summary import summarise
from tests.support import shop
from tests.support.holdouts import holdout_of, last_events_of, lists_of, right_for, seed_run_of
from tests.support.programs import require_program

AWKWARD_TEXTS = "<img src=x onerror=alert(1)>", "$x_1$ & {{ 1 }} 映画"
CHROMIUM_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)
PHONE = """<!DOCTYPE html><meta charset="utf-8"><script>
function look(page) {
  const texts = query => [...page.querySelectorAll(query)].map(element => element.textContent);
  document.body.textContent = JSON.stringify({
    heading: texts("h1"), lists: texts("#users li"), map: texts("#map svg text"),
    legend: texts("#map li"), outside: texts("img, script, link, [src]"),
    plots: [...page.querySelectorAll("svg")].map(element => element.getBoundingClientRect().width),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  });
}
</script><iframe width="360" onload="look(this.contentDocument)" srcdoc="PAGE"></iframe>"""


def page_of(holdout, curve=None):
    seed_run = seed_run_of(
        holdout, {"pipeline": right_for(holdout, len(holdout.cases))}, curve=curve
    )
    return render_page(summarise(holdout, [seed_run]), holdout, seed_run, AWKWARD_TEXTS[0])


def seen_on_a_phone(page, folder):
    chromium = require_program("chromium", "sudo apt-get install chromium")
    phone = folder / "phone.html"
    phone.write_text(PHONE.replace("PAGE", html.escape(page)), encoding="utf-8")
    flags = [*CHROMIUM_FLAGS, f"--user-data-dir={folder / 'profile'}", "--dump-dom"]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    done = subprocess.run(
        [chromium, *flags, phone.as_uri()], capture_output=True, check=True, timeout=120
    )
    body = re.search("<body>(.*)</body>", done.stdout.decode(), re.S)[1]
    return json.loads(html.unescape(body))


@pytest.mark.slow
def test_a_browser_shows_the_page_on_a_phone_with_users_text_as_typed(tmp_path):
    rows = [
        (id_, AWKWARD_TEXTS[n % 2], AWKWARD_TEXTS[n % 2])
        for n, (id_, *_) in enumerate(shop.items())
    ]
    events = [(user + "x" * 200, item, time) for user, item, time in shop.events()]
    data = shop.dataset_of(events, item_file=shop.table(rows, kind="category", title="text"))
    page = page_of(last_events_of(data), curve=[(100, 5.0, 0.1), (200, 4.0, 0.2), (300, 3.9, 0.2)])
    seen = seen_on_a_phone(page, tmp_path)
    assert seen["heading"] == ["The model beats popular"]
    for part in ("lists", "map", "legend"):
        assert set(AWKWARD_TEXTS) <= set(seen[part]), part
    assert (seen["outside"], seen["overflow"]) == ([], 0)
    assert len(seen["plots"]) == 12
    assert min(seen["plots"]) > 250
    assert not re.search(r'href="[^#]|url\([^#]|@import', page)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("rows", "has_map"), [("ab", False), ("abcd", True)])
def test_one_user_without_times_or_attributes_still_gets_a_page(rows, has_map):
    page = page_of(last_events_of(shop.dataset_of([("ann", item) for item in rows])))
    assert "too small to rely on" in page
    assert "there are no curves" in page
    assert f"<mark>{rows[-1]}</mark>" in page
    assert ("Map of the items" in page) == has_map


def test_a_sample_sets_the_history_beside_the_list_and_what_came_next():
    holdout = holdout_of({"ann": "a b | c d", "bob": "e"})
    [sample] = sample_users(holdout, lists_of(holdout, "e d"))
    assert (sample.user, sample.history) == ("ann", ["b", "a"])
    assert sample.recommended == [("e", False), ("d", True)]
    assert sample.chosen == [("d", True), ("c", False)]


def test_sample_users_do_not_depend_on_how_good_their_lists_are():
    holdout = last_events_of(shop.dataset())
    samples = [sample_users(holdout, right_for(holdout, count)) for count in (0, 150)]
    assert len({tuple(sample.user for sample in drawn) for drawn in samples}) == 1


def test_an_item_goes_by_its_title_or_else_its_id():
    rows = [("1", "Long words", "Acme", "Kettle"), ("2", "More words", "Acme", None)]
    items = shop.table(rows, description="text", brand_name="category", Title="text")
    assert item_titles(items, np.arange(2)) == ["Kettle", "2"]


def test_the_map_is_coloured_by_an_attribute_that_tells_items_apart():
    rows = [(str(n), "same", f"code{n}", ["all", f"kind{n % 3}"]) for n in range(30)]
    items = shop.table(rows, shop="category", code="category", tags="list")
    assert choose_colour_attribute(items, np.arange(30)) == (
        "tags",
        [f"kind{n % 3}" for n in range(30)],
    )
    plain = shop.table([row[:3] for row in rows], shop="category", code="category")
    assert choose_colour_attribute(plain, np.arange(30))[0] is None


def test_the_map_keeps_the_angles_of_vectors_that_lie_in_a_plane():
    points, variance = project_to_plane(np.array([[0, 2, 0], [0, -9, 0], [0, 0, 1], [0, 0, -4]]))
    assert variance == pytest.approx(1)
    assert points @ points[0] == pytest.approx([1, -1, 0, 0])


def test_checking_the_destination_changes_nothing(tmp_path):
    (tmp_path / "old.html").write_text("old")
    for name in ("old.html", "new.html"):
        require_writable(tmp_path / name, [None])
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old.html": "old"}
