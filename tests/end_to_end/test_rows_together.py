"""Pages, built-in rows, relations and audiences in one shop that has everything at once.

It is the tea shop in three sizes, with order IDs, event types, countries and a text model. Nobody
has had the size L. An item's kind shows only in the meaning of its title.
"""

import shutil
import tarfile
from collections import Counter
from contextlib import ExitStack
from itertools import chain

import numpy as np
import pytest

from nextpick.analytics.recorder import open_recorder
from nextpick.config.rules import BUILT_IN_SOURCES
from nextpick.data.events import HOUR, SECOND
from nextpick.data.text_vectors import TEXT_VECTORS
from nextpick.errors import ParameterError
from nextpick.recommender.live_history import LiveHistoryReader
from nextpick.runtime.audience import find_audience
from nextpick.runtime.router import ExperimentRouter
from nextpick.runtime.users import erase_user
from nextpick.schemas.audience import AudienceQuery
from nextpick.schemas.page import PageQuery
from nextpick.util.batching import run_batch_or_raise, run_one
from nextpick_service.console.weights import eges_weights
from tests.lasting.specimen import SPECIMENS
from tests.support import shop, tea_shop, text_shop
from tests.support.commands import invoke_json
from tests.support.processes import nextpick_json
from tests.support.sizes import product_of, products_in
from tests.support.tea_shop import KINDS, kind_of, pattern_of
from tests.support.views import Site, ids_in

pytestmark = pytest.mark.slow

GERMAN_PATTERNS = {"0", "1", "2", "3"}
BUILT_IN_ROWS = [{"scenario": name, "k": 3} for name in BUILT_IN_SOURCES]


def make_events():
    """The Germans are those who buy one of GERMAN_PATTERNS."""
    rng = np.random.default_rng(0)
    rows = tea_shop.events()
    patterns = {user: pattern_of(item) for user, item, _, _, order in rows if order}
    return [
        (
            f"customer-{user}-x",
            f"{product}/{rng.choice(['S', 'M'], p=[0.25, 0.75])}",
            time,
            event_type,
            order and f"invoice-{order}",
            "de" if patterns[user] in GERMAN_PATTERNS else "fr",
        )
        for user, product, time, event_type, order in rows
    ]


EVENTS = make_events()
PURCHASES = [(user, item) for user, item, _, event_type, *_ in EVENTS if event_type == "purchase"]


def variants_of(product, number, price=1.5):
    title = text_shop.word(KINDS.index(kind_of(product)), number)
    return [
        {"id": f"{product}/{size}", "parent_id": product}
        | {"attributes": {"title": title, "size": size, "price": price}}
        for size in "SML"
    ]


@pytest.fixture(scope="module")
def trained_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("everything")
    item_rows = [
        (variant["id"], product, *variant["attributes"].values())
        for product, _, price in tea_shop.items()
        for variant in variants_of(product, pattern_of(product), price)
    ]
    item_header = ["item", "parent_id", "title", "size", "price"]
    (home / "config.toml").write_text('catalogue.attributes.title = "text"')
    nextpick_json(
        *("train", shop.write_csv(home / "events.csv", [*tea_shop.HEADER, "country"], EVENTS)),
        *("--items", shop.write_csv(home / "items.csv", item_header, item_rows)),
        *("--text-model", text_shop.write_model(home / "text-model")),
        *("--config", home / "config.toml", "--context-col", "country"),
        *("--home", home, "--steps", 10),
    )
    return home


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def open_shop(trained_home, tmp_path, stack):
    shutil.copytree(trained_home / "models", tmp_path / "models")
    return lambda **settings: Site(stack, home=tmp_path, **settings)


@pytest.fixture
def site(open_shop):
    return open_shop()


def page_of(site, *rows, **fields):
    answers = run_one(ExperimentRouter(site.runtime).page(PageQuery(rows=rows, **fields))).rows
    assert not any(answer.degraded for answer in answers)
    return [ids_in(answer) for answer in answers]


def send_in_turn(site, *events):
    for event_type, item in events:
        site.now += SECOND
        site.send({"user": "me", "item": item, "type": event_type})


@pytest.mark.parametrize("item", ["pot-3/M", "pot-3/L", "pot-3"])
def test_each_relation_is_that_of_the_product_and_lists_the_size_asked_for(site, item):
    in_large = {"item": item, "filter": {"size": "L"}}
    together, alike = page_of(
        site,
        {"relation": "together", "k": 4, **in_large},
        {"relation": "alike", "k": 11, **in_large},
    )
    assert set(together) == {f"{kind}-3/L" for kind in KINDS if kind != "pot"}
    assert set(alike) == {f"pot-{n}/L" for n in range(tea_shop.PATTERNS) if n != 3}


def test_the_meaning_of_a_title_is_learned_to_matter_most(site):
    version = site.runtime.state.version
    alike = version.paths["alike"]
    fields = version.vocabularies[alike.vocabulary_scope].fields
    assert fields[alike.arrays["field_weights"].argmax()].name == TEXT_VECTORS


def test_a_new_product_is_like_its_kind_at_once_after_indexing_and_after_a_rollback(
    open_shop, tmp_path
):
    def check(site):
        site.runtime.embed_new_texts()
        (alike,) = page_of(site, {"item": "pot-new", "relation": "alike", "k": 8})
        assert {kind_of(item) for item in alike} == {"pot"}
        assert len(set(products_in(alike)) - {"pot-new"}) == 8
        (pots,) = page_of(site, {"item": "pot-3/S", "paths": ["alike"], "k": 12})
        assert products_in(pots).count("pot-new") == 1
        assert site.ids(scenario="new_arrivals", k=1, filter={"size": "L"}) == ["pot-new/L"]
        (cups,) = page_of(site, {"item": "pot-3", "relation": "together", "k": 4})
        assert {pattern_of(product) for product in products_in(cups)} == {"3"}

    site = open_shop()
    site.put(*variants_of("pot-new", 50))
    check(site)
    assert invoke_json("index", "--home", tmp_path)["promoted"]
    check(open_shop())
    site.runtime.registry.rollback()
    check(open_shop())


def test_best_sellers_count_the_buyers_of_all_sizes_in_the_page_s_context(open_shop):
    site = open_shop(scenarios={"best_sellers": {"period_days": 100}})
    buyers = Counter(product_of(item) for _, item in PURCHASES)
    german_buyers = [n for product, n in buyers.items() if pattern_of(product) in GERMAN_PATTERNS]
    row = {"scenario": "best_sellers", "k": 5}

    listed = products_in(chain(*page_of(site, row, row)))
    assert [buyers[product] for product in listed] == sorted(buyers.values())[::-1][:10]
    listed = products_in(chain(*page_of(site, row, row, context={"country": "DE"})))
    assert {pattern_of(product) for product in listed} <= GERMAN_PATTERNS
    assert [buyers[product] for product in listed] == sorted(german_buyers)[::-1][:10]


def test_no_product_is_in_two_rows_in_any_size_and_batching_changes_no_row(open_shop):
    site = open_shop(scenarios={"varied": {"diversity": 0.5}})
    rows = [
        *BUILT_IN_ROWS,
        {"k": 6, "filter": {"size": "S"}, "seen": "allow"},
        {"k": 6, "filter": {"size": "L"}, "scenario": "varied", "explain": True},
        {"k": 6, "item": ["pot-3/S", "pot-3/M", "jug-1"], "relation": "together"},
        {"k": 6, "item": "cup-5/L", "relation": "alike", "explain": True},
    ]
    users = [PURCHASES[0][0], PURCHASES[-1][0], "stranger", None]
    alone = [page_of(site, *rows, user=user) for user in users]
    for lists in alone:
        products = products_in(chain(*lists))
        assert len(set(products)) == len(products)
        assert [len(items) for items in lists[2:]] == [3, 3, 3, 6, 6, 6, 6]
    router = ExperimentRouter(site.runtime)
    pages = run_batch_or_raise([router.page(PageQuery(user=user, rows=rows)) for user in users])
    assert [list(map(ids_in, page.rows)) for page in pages] == alone


def test_recently_viewed_has_the_size_that_was_viewed_and_buy_again_the_one_that_was_kept(site):
    send_in_turn(
        site,
        ("purchase", "cup-1/M"),
        ("purchase", "cup-1/S"),
        ("refund", "cup-1/M"),
        ("purchase", "jug-1/M"),
        ("refund", "jug-1/S"),
        ("view", "cup-1/L"),
    )
    assert site.ids(user="me", scenario="recently_viewed") == ["cup-1/L"]
    assert site.ids(user="me", scenario="recently_viewed", recent=["cup-1/M"]) == ["cup-1/M"]
    assert set(site.ids(user="me", scenario="buy_again")) == {"cup-1/S", "jug-1/M"}


def test_a_product_s_page_lists_the_other_items_that_a_guest_has_viewed(site):
    row = {"item": "pot-3/M", "scenario": "recently_viewed"}
    assert page_of(site, row, recent=["cup-1/L", "jug-2/S", "pot-3/S"]) == [["jug-2/S", "cup-1/L"]]


def test_a_parent_that_only_events_name_is_not_shown_for_its_product(open_shop):
    site = open_shop(scenarios={"offer": {"pins": [{"item": "pot-3"}]}})
    site.send(*({"user": user, "item": "pot-3", "type": "view"} for user in ("me", "a", "b", "c")))
    assert site.ids(user="me", scenario="recently_viewed") == ["pot-3/M"]
    assert site.ids(scenario="offer", k=1) == ["pot-3/M"]


def test_a_row_rotates_whole_products_but_not_while_the_user_s_clicks_are_unknown(
    open_shop, stack, monkeypatch
):
    site = open_shop(scenarios={"home": {"source": "best_sellers", "k": 3, "rotate_after": 1}})
    router = ExperimentRouter(site.runtime)
    recorder = stack.enter_context(open_recorder(router))

    def answer(size):
        page = PageQuery(user="me", rows=[{"scenario": "home", "filter": {"size": size}}])
        return page.row_queries[0], run_one(router.page(page)).rows[0]

    best = products_in(site.ids(scenario="best_sellers"))
    recorder.record_list(*answer("M"))
    recorder.flush(delay=0)
    site.now += HOUR
    send_in_turn(site, ("view", f"{best[1]}/S"))
    assert products_in(ids_in(answer("L")[1])) == [best[1], *best[3:5]]

    monkeypatch.setattr(LiveHistoryReader, "__call__", lambda _, requests: [None] * len(requests))
    _, row = answer("L")
    assert (products_in(ids_in(row)), row.degraded) == (best[:3], ["store_unavailable"])


def test_an_audience_is_that_of_the_product_and_lacks_those_who_have_had_any_size(site):
    def audience(item):
        return find_audience(site.runtime, AudienceQuery(item=item, k=1000)).users

    members = audience("pot-3/L")
    have_had = {user for user, item, *_ in EVENTS if product_of(item) == "pot-3"}
    assert {member.user for member in members} == {user for user, *_ in EVENTS} - have_had
    site.patch({"id": "pot-3/M", "hidden": True})
    assert audience("pot-3") == members
    with pytest.raises(ParameterError, match="cannot be recommended"):
        audience("pot-3/M")


def test_the_console_gives_every_size_the_weights_of_its_product(site):
    small, medium = (eges_weights(site.runtime.state, f"pot-3/{size}") for size in "SM")
    assert small == medium
    assert {weight.attribute: weight.share for weight in small}[None] > 0


def test_no_file_holds_an_order_s_id_or_an_erased_buyer(open_shop, tmp_path):
    def files_with(text):
        files = (file for file in (tmp_path / "models").rglob("*") if file.is_file())
        return [file for file in files if text.encode() in file.read_bytes()]

    site = open_shop()
    buyer, _ = PURCHASES[0]
    bought = {item for user, item in PURCHASES if user == buyer}
    assert set(site.ids(user=buyer, scenario="buy_again")) == bought
    assert files_with(buyer)
    erase_user(site.runtime, buyer)
    assert site.ids(user=buyer, scenario="buy_again") == []

    assert invoke_json("index", "--home", tmp_path)["promoted"]
    assert files_with(buyer) == files_with("invoice-") == []
    site.runtime.registry.rollback()
    orders = open_shop().runtime.state.version.data.events.extras["orders"]
    order_sizes = Counter(orders[orders >= 0].tolist())
    assert list(order_sizes.values()) == [3] * (len(PURCHASES) // 3 - 1)


def test_a_version_of_the_first_release_fills_a_page_and_finds_an_audience(tmp_path, stack):
    with tarfile.open(SPECIMENS / "1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    site = Site(stack, home=tmp_path, scenarios={"varied": {"diversity": 0.5}})
    send_in_turn(site, ("buy", "a1-1"))
    rows = *BUILT_IN_ROWS, {"scenario": "varied"}
    viewed, bought, *others = page_of(site, *rows, user="me", recent=["a1-2"])
    assert (viewed, bought) == (["a1-2"], ["a1-1"])
    assert [len(items) for items in others] == [3, 3, 3, 10]
    members = find_audience(site.runtime, AudienceQuery(item="a3-5", k=5)).users
    numbers = [int(member.user[1:].partition("-")[0]) for member in members]
    assert [number % shop.AISLES for number in numbers] == [3] * 5


def test_a_shop_without_events_fills_a_page_with_one_size_of_each_product(
    trained_home, tmp_path, stack
):
    flags = "--text-model", trained_home / "text-model", "--config", trained_home / "config.toml"
    invoke_json("train", "--items", trained_home / "items.csv", "--home", tmp_path, *flags)
    site = Site(stack, home=tmp_path, scenarios={"varied": {"diversity": 0.5}})
    send_in_turn(site, ("purchase", "cup-1/L"), ("view", "jug-1/M"))
    similar = [{"item": "pot-3", "relation": name, "k": 2} for name in ("together", "alike")]
    lists = page_of(site, *BUILT_IN_ROWS, *similar, {"scenario": "varied"}, user="me")
    viewed, bought, best_sellers, *_, together, alike, varied = lists
    prices = {product: price for product, _, price in tea_shop.items()}
    assert [
        kind_of(product) == "pot" or prices[product] == prices["pot-3"]
        for product in products_in(together + alike)
    ] == [True] * 4
    assert (viewed, bought, best_sellers, len(varied)) == (["jug-1/M"], ["cup-1/L"], [], 10)
    products = products_in(chain(*lists))
    assert len(set(products)) == len(products)
