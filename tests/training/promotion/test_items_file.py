"""A bad items file stays out of the catalogue, and a sound one gets in whatever the models do."""

import json

import pytest
from starlette.requests import Request
from typer.testing import CliRunner

from nextpick.cli.root import app
from nextpick.errors import InputError, RefusedError
from nextpick.runtime.users import erase_user
from nextpick_service.routes import models as model_routes
from nextpick_training.commands import train as train_command
from tests.support import shop

pytestmark = pytest.mark.slow

HEADER = ["item", "brand", "price", "hidden"]
SOUND = [(f"i{n}", "x", 10 + n, "true" if n == 0 else "") for n in range(10)]
PRICES = {item: price for item, _, price, hidden in SOUND if not hidden}
EVENTS = [(f"u{user}", f"i{(user + step) % 10}") for user in range(30) for step in range(3)]
WITHOUT_COLUMNS = [row[:2] for row in SOUND]
BAD = {
    "'price' and the column 'hidden'": WITHOUT_COLUMNS,
    "the column 'hidden'": [row[:3] for row in SOUND],
    "the column 'price'": [(item, brand, "", hidden) for item, brand, _, hidden in SOUND],
    "the column 'brand'": [(item, "", price, hidden) for item, _, price, hidden in SOUND],
    "60% of its rows": SOUND[:4],
}


@pytest.fixture
def items_file(tmp_path):
    return lambda rows: shop.write_csv(tmp_path / "items.csv", HEADER[: len(rows[0])], rows)


@pytest.fixture
def train(tmp_path, quick_train, items_file):
    def train(rows=None, events=EVENTS, force=False, **options):
        export = shop.write_csv(tmp_path / "events.csv", ["user", "item"], events)
        items = items_file(rows) if rows else None
        return quick_train(export, home=tmp_path, items=items, force=force, **options)

    return train


@pytest.fixture
def site(train, open_site):
    train(SOUND)
    return open_site(registry=None)


@pytest.fixture
def command(tmp_path):
    """Runs in this process, and gives what the command printed."""

    def command(*arguments):
        arguments = [*map(str, arguments), "--home", str(tmp_path)]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    return command


def prices(site):
    site.runtime.reload_if_changed()
    response = site.recommend(k=500, fields=["price"])
    return {item.id: item.attributes["price"] for item in response.items}


def test_a_sound_file_takes_effect_when_the_models_are_refused(site, train):
    live = site.recommend().model
    newer = [*SOUND[:8], ("i8", "x", 18, "true"), ("i9", "x", 99, ""), ("new", "x", 5, "")]
    truncated = [*EVENTS[:6], ("u0", "stray")]
    assert not train(newer, truncated, promote=False)["promoted"]
    assert prices(site) == PRICES

    result = train(newer, truncated, keep_versions=1)
    expected = {item: price for item, _, price, hidden in newer if not hidden}
    assert prices(site) == expected
    assert (site.recommend().model, result["gate"]["verdict"]) == (live, "refused")
    assert "has become the catalogue" in train_command._format_outcome(result)
    assert train()["promoted"]
    assert prices(site) == expected


@pytest.mark.parametrize("loss", BAD)
def test_train_and_index_refuse_a_file_that_has_lost_something(
    site, train, command, items_file, loss
):
    with pytest.raises(RefusedError, match=f"{loss}.*--force"):
        train(BAD[loss])
    with pytest.raises(RefusedError, match=f"{loss}.*--force"):
        command("index", "--items", items_file(BAD[loss]))
    assert len(site.runtime.registry.version_names()) == 1
    assert prices(site) == PRICES


def test_a_column_that_few_items_had_may_go_blank_unless_it_hid_many(train):
    def rows(priced, hidden):
        return [
            (f"i{n}", "x", 9.5 if n < priced else "", "true" if n < hidden else "")
            for n in range(10)
        ]

    train(rows(priced=4, hidden=4))
    with pytest.raises(RefusedError, match="the column 'hidden'"):
        train(rows(priced=4, hidden=0))
    assert train(rows(priced=0, hidden=3))["items"]["live"]
    assert train(rows(priced=0, hidden=0))["items"]["live"]


def test_index_takes_such_a_file_when_forced_and_reports_its_clean_up(site, command, items_file):
    printed = json.loads(command("index", "--items", items_file(SOUND[:4]), "--force", "--json"))
    assert (printed["promoted"], printed["pruned"], printed["trimmed"]) == (True, 0, 0)
    assert site.runtime.registry.load_catalogue().listed.sum() == 4


@pytest.mark.parametrize("run", ["index", "refused train"])
def test_an_item_that_a_file_has_confirmed_outlasts_its_only_user(
    site, train, command, items_file, run
):
    site.send({"user": "early bird", "item": "new"})
    train()
    erase_user(site.runtime, "early bird")
    newer = [*SOUND, ("new", "x", 5, "")]
    if run == "index":
        command("index", "--items", items_file(newer))
    else:
        train(newer, EVENTS[:6])
    assert prices(site) == PRICES | {"new": 5}


def test_a_state_may_go_blank_when_its_items_leave_the_file(site, train):
    assert train(SOUND[1:])["promoted"]
    assert prices(site) == PRICES


def test_the_last_hidden_item_may_be_shown_again(site, train):
    assert train([(*row[:3], "false") for row in SOUND])["items"]["live"]
    assert prices(site) == PRICES | {"i0": 10}


def test_a_file_that_stays_bad_does_not_stop_the_models(site, train):
    with pytest.raises(RefusedError):
        train(WITHOUT_COLUMNS)
    result = train([*WITHOUT_COLUMNS, ("new", "y")])
    assert (result["promoted"], result["items"]["refused"]) == (True, True)
    assert prices(site) == PRICES
    assert train(SOUND)["items"]["live"]
    with pytest.raises(RefusedError):
        train(WITHOUT_COLUMNS)


def test_a_catalogue_that_ballooned_does_not_keep_sound_files_out(site, train):
    swollen = SOUND + [(f"junk{n}", "x", 1, "") for n in range(90)]
    for _ in range(2):
        train(swollen, keep_versions=1)
    with pytest.raises(RefusedError):
        train(swollen[:40])
    assert train(SOUND)["items"]["live"]
    site.runtime.registry.rollback()
    assert prices(site) == PRICES


def test_a_size_that_the_catalogue_has_slowly_outgrown_is_no_baseline(site, train):
    grown = SOUND + [(f"more{n}", "x", 1, "") for n in range(25)]
    for size in (15, 23, 35):
        train(grown[:size])
    for size in (10, 15):
        with pytest.raises(RefusedError, match="of its rows"):
            train(grown[:size], promote=False)


def test_a_size_that_was_forced_is_no_baseline(site, train):
    train(SOUND[:2], force=True)
    train(SOUND)
    with pytest.raises(RefusedError):
        train(SOUND[:2])


def forget_the_sound_catalogues(site):
    """Leave only what a pointer has always held."""
    pointer = site.runtime.registry.backend.local_root / "live.json"
    state = json.loads(pointer.read_text())
    kept = {key: state[key] for key in ("format", "live", "catalogue", "earlier")}
    pointer.write_text(json.dumps(kept))


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_rollback_from_a_bad_file_restores_the_catalogue(site, train, command, is_recorded):
    site.patch({"id": "i1", "attributes": {"brand": "edited"}})
    train([(item, "y") for item, *_ in SOUND], force=True)
    if not is_recorded:
        forget_the_sound_catalogues(site)
    printed = command("models", "rollback")
    assert prices(site) == PRICES
    assert "is restored, because a later items file lost the column 'price'" in printed
    train()
    assert prices(site) == PRICES
    assert site.item("i1").attributes["brand"] == "edited"


def test_a_rollback_leaves_a_catalogue_that_has_been_mended(site, train, command):
    train(WITHOUT_COLUMNS, force=True)
    train([*SOUND, ("new", "x", 5, "")], EVENTS[:6])
    assert "restored" not in command("models", "rollback")
    assert prices(site) == PRICES | {"new": 5}


def test_the_rollback_route_says_that_it_restored_the_catalogue(site, train, monkeypatch):
    first = site.recommend().model
    bad = train(WITHOUT_COLUMNS, force=True)["version"]
    monkeypatch.setattr(model_routes, "get_runtime", lambda _: site.runtime)
    request = Request({"type": "http", "query_string": b""})
    answer = model_routes.roll_back(request, model_routes.Rollback(**{"from": bad})).model_dump()
    assert (answer["live"], answer["restored_catalogue"]) == (first, first)
    assert "'price'" in answer["notice"]


def test_the_last_sound_catalogue_outlasts_its_version(site, train, command):
    first = site.recommend().model
    for _ in range(3):
        train(WITHOUT_COLUMNS, force=True, keep_versions=1)
        site.runtime.reload_if_changed()
    live = site.recommend().model
    assert first in command("models", "restore-catalogue")
    assert (prices(site), site.recommend().model) == (PRICES, live)
    assert first not in site.runtime.registry.version_names()
    with pytest.raises(InputError, match="has lost no column"):
        command("models", "restore-catalogue")


def test_any_kept_version_s_catalogue_can_be_restored_even_during_a_run(
    site, train, command, monkeypatch
):
    first = site.recommend().model
    train([(item, brand, 0, hidden) for item, brand, _, hidden in SOUND])
    load_training_input = train_command.load_training_input

    def load_then_restore(*arguments):
        training_input = load_training_input(*arguments)
        command("models", "restore-catalogue", first)
        return training_input

    monkeypatch.setattr(train_command, "load_training_input", load_then_restore)
    assert not train()["promoted"]
    assert prices(site) == PRICES
