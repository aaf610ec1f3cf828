"""The built-in scenarios count and list products, not their sizes."""

from contextlib import ExitStack

import pytest

from tests.support import sizes
from tests.support.sizes import products_in
from tests.support.views import Site


@pytest.fixture
def site(tmp_path, quick_train):
    events, items = sizes.write_files(tmp_path)
    quick_train(events, items=items, home=tmp_path / "home")
    with ExitStack() as stack:
        yield Site(stack, home=tmp_path / "home", scenarios={"varied": {"diversity": 0.5}})


@pytest.mark.parametrize("scenario", ["best_sellers", "trending", "new_arrivals", "varied"])
def test_a_size_without_events_takes_the_place_of_its_product(site, scenario):
    products = products_in(site.ids(scenario=scenario))
    assert len(set(products)) == len(products) > 0
    in_xl = site.ids(scenario=scenario, filter={"size": "XL"})
    assert in_xl == [f"{product}/XL" for product in products]


def test_a_user_s_own_rows_have_the_variant_that_they_had(site):
    for type_, item in (("view", "a0-1/M"), ("view", "a0-1/XL"), ("purchase", "a2-2/XL")):
        site.now += 1_000_000
        site.send({"user": "me", "item": item, "type": type_})
    assert site.ids(user="me", scenario="recently_viewed") == ["a0-1/XL"]
    assert site.ids(user="me", scenario="buy_again") == ["a2-2/XL"]
    assert site.ids(user="me", paths=["repeat"], seen="allow") == ["a2-2/XL"]


def test_a_view_of_another_size_does_not_replace_a_sale_that_has_no_type(site):
    site.send({"user": "me", "item": "a0-1/S"})
    site.now += 1_000_000
    site.send({"user": "me", "item": "a0-1/XL", "type": "view"})
    assert site.ids(user="me", scenario="buy_again") == ["a0-1/S"]
