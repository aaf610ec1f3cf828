"""A text model's way through `train`, the registry, `index` and a worker, without the networks."""

import shutil
import sys
from contextlib import ExitStack

import pytest

from nextpick.errors import InputError
from nextpick.registry.registry import Registry
from nextpick.runtime import new_texts
from nextpick.runtime.items import delete_item
from nextpick.stages import item_texts
from nextpick.text.encoder import SentenceEncoder
from tests.support import shop, text_shop
from tests.support.commands import invoke, invoke_json
from tests.support.text_shop import word
from tests.support.views import Site

NEW_ITEM = {"id": "fresh", "attributes": {"title": word(2, 50)}}


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture
def model(tmp_path):
    return text_shop.write_model(tmp_path / "model")


@pytest.fixture
def train(quick_train, tmp_path, home):
    def train(rows=None, **settings):
        items = text_shop.write_items(tmp_path, rows)
        settings = {"home": home, "items": items} | settings
        return quick_train(text_shop.write_events(tmp_path), **settings)["version"]

    return train


@pytest.fixture
def open_site(home):
    new_texts._encoders_by_checksum.clear()
    with ExitStack() as stack:
        yield lambda **settings: Site(stack, home=home, **settings)


@pytest.fixture
def embedded(monkeypatch):
    """The texts that have been given to any encoder."""
    texts, embed = [], SentenceEncoder.embed

    def record(encoder, chunk):
        texts.extend(chunk)
        return embed(encoder, chunk)

    monkeypatch.setattr(SentenceEncoder, "embed", record)
    return texts


def aisles_near(site, item):
    """The aisles of the items that `content` finds after this one."""
    found = site.recommend(recent=[item], paths=["content"], k=10).items
    return {shop.aisle_of(each.id) for each in found if "content" in each.paths}


def stored_models(home):
    return sorted((home / "models" / "text-models").glob("*"))


def test_items_are_alike_by_the_meaning_of_their_titles(train, model, open_site):
    train()
    assert aisles_near(open_site(), "a3-0") != {3}
    train(text_model=model)
    assert aisles_near(open_site(), "a3-0") == {3}


def test_the_vectors_are_no_attribute(train, model, open_site, home, tmp_path):
    train(text_model=model)
    site = open_site()
    site.put(NEW_ITEM)
    site.runtime.embed_new_texts()
    assert set(site.runtime.state.catalogue.attributes) == {"title"}
    assert site.item("fresh").attributes == NEW_ITEM["attributes"]
    with pytest.raises(InputError):
        site.ids(fields=["$text"])
    # The file lacks a column of vectors, and has not lost one.
    assert invoke_json("index", "--items", tmp_path / "items.csv", "--home", home)["promoted"]


def test_only_new_and_edited_texts_are_embedded_again(train, model, home, embedded):
    train(text_model=model)
    assert len(embedded) == shop.ITEMS
    embedded.clear()
    shutil.rmtree(home / item_texts.CACHE_FOLDER)
    rows = [("a0-0", word(5, 40)), *text_shop.items()[1:], ("twin", word(1, 1))]
    train(rows, text_model=model)
    assert embedded == [word(5, 40)]
    assert len(stored_models(home)) == 1


def test_a_run_that_does_not_go_live_is_not_wasted(train, model, embedded):
    train(text_model=model, promote=False)
    train(text_model=model)
    assert len(embedded) == shop.ITEMS


def test_later_runs_keep_the_model_without_its_source(train, model, open_site, home, tmp_path):
    train(text_model=model)
    shutil.rmtree(model)
    rows = [*text_shop.items(), ("a4-indexed", word(4, 50))]
    invoke("index", "--items", text_shop.write_items(tmp_path, rows), "--home", home)
    assert aisles_near(open_site(), "a4-indexed") == {4}
    for number, settings in enumerate([{}, {"text_model": model}]):
        train([*rows, ("a1-trained", word(1, 50 + number))], **settings)
        assert aisles_near(open_site(), "a1-trained") == {1}


def test_a_model_is_pruned_with_its_last_version(train, model, open_site, home):
    train(text_model=model)
    train(text_model="none", keep_versions=2)
    assert len(stored_models(home)) == 1
    train(keep_versions=2)
    assert stored_models(home) == []
    assert open_site().runtime.state.version.text_vectors is None


def test_a_rollback_embeds_with_the_model_of_its_version(train, model, open_site, home, tmp_path):
    train(text_model=model)
    site = open_site()
    site.put(NEW_ITEM)
    site.runtime.embed_new_texts()
    before = site.recommend(recent=["fresh"], paths=["content"]).items

    text_shop.write_model(tmp_path / "model", seed=1)
    train(text_model=model)
    site.runtime.reload_if_changed()
    assert len(stored_models(home)) == 2
    assert site.recommend(recent=["fresh"], paths=["content"]).items != before
    Registry(str(home / "models")).rollback()
    site.runtime.reload_if_changed()
    site.runtime.embed_new_texts()
    assert site.recommend(recent=["fresh"], paths=["content"]).items == before


def test_index_keeps_the_model_that_was_trained_with(train, model, home, tmp_path, embedded):
    train()
    assert "trained without" in invoke("index", "--text-model", model, "--home", home).stderr
    train(text_model=model)
    other = text_shop.write_model(tmp_path / "other", seed=1)
    assert "another text model" in invoke("index", "--text-model", other, "--home", home).stderr
    assert (len(embedded), len(stored_models(home))) == (shop.ITEMS, 1)


def test_a_write_leaves_its_text_to_the_background(train, model, open_site, embedded):
    train(text_model=model)
    site, other = open_site(), open_site()
    embedded.clear()
    site.put(NEW_ITEM, {"id": "untitled"})
    assert (embedded, site.runtime.waiting_text_count) == ([], 1)
    other.runtime.sync()
    for worker in (site, other):
        worker.runtime.embed_new_texts()
        assert (aisles_near(worker, "fresh"), worker.runtime.waiting_text_count) == ({2}, 0)
    assert "fresh" in site.ids(recent=["a2-0"], paths=["content"], k=shop.AISLE_LENGTH)

    site.patch({"id": "fresh", "attributes": {"price": 3}})
    assert (aisles_near(site, "fresh"), site.runtime.waiting_text_count) == ({2}, 0)
    site.patch({"id": "fresh", "attributes": {"title": word(5, 50)}})
    assert aisles_near(site, "fresh") != {2}
    site.runtime.embed_new_texts()
    assert aisles_near(site, "fresh") == {5}


def test_deleted_items_and_those_beyond_the_limit_are_not_embedded(
    train, model, open_site, embedded
):
    train(text_model=model)
    site = open_site(overlay_limit=2)
    embedded.clear()
    for number in (50, 51, 52):
        site.put({"id": f"new{number}", "attributes": {"title": word(0, number)}})
    delete_item(site.runtime, "new51")
    site.runtime.embed_new_texts()
    assert embedded == [word(0, 52)]


def test_a_worker_keeps_its_vectors_across_versions(train, model, open_site, home):
    first = train(text_model=model)
    train(text_model=model)
    site = open_site()
    site.put(NEW_ITEM)
    site.runtime.embed_new_texts()
    Registry(str(home / "models")).rollback()
    site.runtime.reload_if_changed()
    assert site.runtime.state.version.name == first
    assert (aisles_near(site, "fresh"), site.runtime.waiting_text_count) == ({2}, 0)


def test_a_worker_serves_on_while_the_model_is_damaged(
    train, model, open_site, home, caplog, monkeypatch
):
    monkeypatch.setattr(new_texts, "LOAD_RETRY_SECONDS", -1)
    train(text_model=model)
    (stored_models(home)[0] / "model.onnx").write_text("damaged")
    site = open_site()
    site.put(NEW_ITEM)
    site.runtime.embed_new_texts()
    site.runtime.embed_new_texts()
    assert caplog.text.count("missing or damaged") == 1
    assert (aisles_near(site, "a3-0"), site.runtime.waiting_text_count) == ({3}, 1)

    invoke("index", "--text-model", model, "--home", home)
    site.runtime.embed_new_texts()
    assert aisles_near(site, "fresh") == {2}


def test_without_the_extra_only_naming_a_model_is_an_error(
    train, model, open_site, home, caplog, monkeypatch
):
    train(text_model=model)
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    site = open_site()
    site.put(NEW_ITEM)
    site.runtime.embed_new_texts()
    assert ".[text]" in caplog.text
    warning = invoke("index", "--home", home).stderr
    assert "1 new texts are left without vectors" in warning
    assert ".[text]" in warning
    assert aisles_near(open_site(), "a3-0") == {3}
    with pytest.raises(InputError, match=r"\.\[text\]"):
        train(text_model=model)


def test_out_of_time_the_popular_texts_come_first_and_the_rest_next_time(
    train, model, embedded, monkeypatch, capsys
):
    monkeypatch.setattr(item_texts, "TEXTS_PER_CHUNK", shop.ITEMS)
    monkeypatch.setattr(item_texts, "MAX_TIME_SHARE", 0)
    rows = [("a0-unsold", word(0, 50)), *text_shop.items()]
    train(rows, text_model=model, minutes=1)
    assert word(0, 50) not in embedded
    assert "the 1 least popular texts have no vectors yet" in capsys.readouterr().err
    train(rows, minutes=1)
    assert embedded[shop.ITEMS :] == [word(0, 50)]


def test_texts_in_an_unknown_language_are_reported(train, model, capsys):
    train([*text_shop.items(), ("thai", "กาน้ำชา")], text_model=model)
    assert "cannot read 1 of the texts" in capsys.readouterr().err


def test_a_text_model_needs_a_text_attribute(train, model):
    with pytest.raises(InputError, match="no text attribute"):
        train(text_model=model, items=None)
