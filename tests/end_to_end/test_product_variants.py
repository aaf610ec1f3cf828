"""What the trained paths, tuning and the gate make of a shop that sells each product in sizes."""

from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest

from nextpick.recommender.state import ServingState
from nextpick.registry.metadata import Validation
from nextpick.stages.inputs import TrainingInput
from nextpick_training.common.splits import leave_one_out_split
from nextpick_training.evaluation.scorer import NO_ITEM, VersionScorer
from tests.support import shop, sizes
from tests.support.processes import nextpick_json
from tests.support.sizes import products_in
from tests.support.views import Site

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def trained_in_sizes(tmp_path_factory):
    home = tmp_path_factory.mktemp("sizes")
    events, items = sizes.write_files(home)
    return home, nextpick_json("train", events, "--items", items, "--home", home, "--steps", 100)


@pytest.fixture
def site(trained_in_sizes, tmp_path):
    with ExitStack() as stack:
        yield Site(stack, home=tmp_path, registry=str(trained_in_sizes[0] / "models"))


def test_tuning_counts_any_size_as_a_hit(trained_in_sizes):
    _, printed = trained_in_sizes
    assert printed["data"]["items"] == shop.ITEMS
    validation = Validation.model_validate(printed["validation"])
    assert validation.modes["hide"].ndcg["transitions"] > 0.75


@pytest.mark.parametrize("path", ["ibcf", "transitions", "sasrec", "two_tower", "eges", "content"])
def test_a_size_without_events_leads_and_is_found_as_its_product_is(site, path):
    site.put({"id": "a2-5/XS", "parent_id": "a2-5"})
    usual = products_in(site.ids(recent=["a2-4/M", "a2-5/M"], paths=[path], k=5))
    assert {shop.aisle_of(product) for product in usual} == {2}
    unusual = site.ids(recent=["a2-4/XL", "a2-5/XS"], paths=[path], k=5, filter={"size": "XL"})
    assert unusual == [f"{product}/XL" for product in usual]


def test_scoring_counts_a_product_once_whichever_variant_is_listed(site):
    version = site.runtime.state.version
    training_input = TrainingInput(version.data)
    data = training_input.training_data
    split = leave_one_out_split(data.events).with_timeline(
        version.data, version.rules, products=training_input.learned_products
    )
    cases = split.sample_cases(data.events, "hide", seed=0, max_cases=50)
    site.patch(*({"id": f"{product}/M", "hidden": True} for product in sizes.PRODUCTS))
    lists = VersionScorer(site.runtime.state, data, split, "hide").recommend(cases, 10)
    assert np.mean([case.targets[0] in rows for case, rows in zip(cases, lists, strict=True)]) > 0.9

    ungrouped = ServingState.from_version(replace(version, learned_products=None))
    (rows,) = VersionScorer(ungrouped, data, split, "hide").recommend(cases[:1], 500)
    listed = products_in(data.items.ids.ids(rows[rows != NO_ITEM]))
    assert len(set(listed)) == len(listed) < len(rows)
