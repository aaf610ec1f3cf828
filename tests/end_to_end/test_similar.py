"""Each relation of /similar, in a shop where they differ and in a version from before them."""

import shutil
import tarfile
from contextlib import ExitStack

import pytest

from nextpick.schemas.requests import SimilarQuery
from nextpick.util.batching import run_batch_or_raise, run_one
from tests.lasting.specimen import SPECIMENS
from tests.support import shop, tea_shop
from tests.support.commands import invoke_json
from tests.support.processes import nextpick_json
from tests.support.tea_shop import kind_of, pattern_of
from tests.support.views import Site, ids_in

pytestmark = pytest.mark.slow

RELATIONS = (None, "together", "alike")


@pytest.fixture(scope="module")
def tea_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("tea")
    printed = nextpick_json("train", *tea_shop.write_files(home), "--home", home, "--steps", 10)
    return home, printed


@pytest.fixture
def home(tea_home, tmp_path):
    shutil.copytree(tea_home[0] / "models", tmp_path / "models")
    return tmp_path


@pytest.fixture
def site(home):
    with ExitStack() as stack:
        yield Site(stack, home=home)


def similar(site, *items, **query):
    return ids_in(run_one(site.runtime.recommender.similar(SimilarQuery(item=items, **query))))


def test_each_task_is_tuned_on_its_own_cases(tea_home):
    tasks = tea_home[1]["validation"]["similar"]
    assert set(tasks) == {"default", "together", "alike"}
    together, alike = (tasks[name]["ndcg@10"] for name in ("together", "alike"))
    assert together["rrf"] > 3 * together["compared"]
    assert alike["rrf"] > 3 * alike["together"]


def test_a_pot_goes_with_its_pattern_and_is_like_other_pots(site):
    assert {pattern_of(item) for item in similar(site, "pot-3", relation="together", k=4)} == {"3"}
    assert {kind_of(item) for item in similar(site, "pot-3", relation="alike", k=10)} == {"pot"}
    blend = similar(site, "pot-3", k=15)
    assert "cup-3" in blend
    assert sum(kind_of(item) == "pot" for item in blend) > 5


def test_a_filter_applies_within_a_relation(site):
    cups = similar(site, "pot-3", "jug-3", relation="together", filter={"kind": "cup"})
    assert cups[0] == "cup-3"
    assert {kind_of(item) for item in cups} == {"cup"}


def test_a_new_item_is_like_its_kind_and_is_found_after_indexing_too(site, home):
    site.put({"id": "pot-new", "attributes": {"kind": "pot", "price": 3.5}})
    assert invoke_json("index", "--home", home)["promoted"]
    with ExitStack() as stack:
        for worker in (site, Site(stack, home=home)):
            alike = similar(worker, "pot-new", relation="alike")
            assert {kind_of(item) for item in alike} == {"pot"}
            assert "pot-new" in similar(worker, "pot-3", paths=["alike"], k=12)
            assert similar(worker, "pot-new", "cup-3", relation="together")


@pytest.mark.parametrize("relation", RELATIONS)
def test_an_answer_does_not_depend_on_its_length_or_on_the_requests_beside_it(site, relation):
    baskets = [["pot-3"], ["cup-1", "unknown", "jug-1"], [f"bowl-{n}" for n in range(9)]]
    queries = [SimilarQuery(item=basket, relation=relation, k=20) for basket in baskets]
    answers = run_batch_or_raise([site.runtime.recommender.similar(query) for query in queries])
    for basket, answer in zip(baskets, answers, strict=True):
        assert not answer.degraded
        assert ids_in(answer) == similar(site, *basket, relation=relation, k=200)[:20]


def test_a_version_of_the_first_release_keeps_its_blend_and_serves_both_relations(tmp_path):
    with tarfile.open(SPECIMENS / "1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    with ExitStack() as stack:
        site = Site(stack, home=tmp_path)
        assert similar(site, "a3-5", k=6) == ["a3-6", "a3-4", "a3-1", "a3-2", "a3-3", "a3-17"]
        assert similar(site, "a3-new", k=6) == ["a3-1", "a3-2", "a3-6", "a3-4", "a3-3", "a3-20"]
        for relation in ("together", "alike"):
            items = similar(site, "a3-5", relation=relation, k=5)
            assert {shop.aisle_of(item) for item in items} == {3}
