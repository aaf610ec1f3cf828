import numpy as np

from nextpick.data.attributes import VectorColumn
from nextpick.data.encoders import PcaProjection
from nextpick.data.text_vectors import TEXT_VECTORS, TextModel, TextVectors, choose_text_columns
from tests.support import shop

MODEL = TextModel(source="model", checksum="a" * 64, dimensions=2, columns=("title", "about"))


def vectors_of(model=MODEL, **vector_by_text):
    vectors = np.array(list(vector_by_text.values()), np.float16)
    return TextVectors.from_texts(model, list(vector_by_text), vectors)


def test_the_title_comes_first_and_only_texts_are_read():
    kinds = {"description": "text", "brand": "category", "title": "text", "price": "number"}
    assert choose_text_columns(kinds) == ("title", "description")


def test_an_items_texts_are_joined_without_html_or_empty_parts():
    rows = [
        ("a", "Cup &amp; saucer", "<p>Holds\n <b>2</b> dl</p>"),
        ("b", None, "Größe < 3"),
        ("c", " - ", None),
    ]
    texts = MODEL.read_texts(shop.table(rows, title="text", about="text"))
    assert texts == ["Cup & saucer. Holds 2 dl", "Größe < 3", ""]


def test_items_get_the_vectors_of_their_present_texts():
    items = shop.table([("a", "pot"), ("b", "edited"), ("c", "cup"), ("d", None)], title="text")
    column = vectors_of(cup=[1, 2], pot=[3, 4]).add_to(items).columns[TEXT_VECTORS]
    assert column.present.tolist() == [True, False, True, False]
    assert column.vectors[[0, 2]].tolist() == [[3, 4], [1, 2]]


def test_another_models_vectors_are_never_mixed_in():
    other_model = MODEL.model_copy(update={"checksum": "b" * 64})
    cup = vectors_of(cup=[1, 2])
    assert len(cup.merge(vectors_of(pot=[3, 4], cup=[1, 2])).hashes) == 2
    assert len(cup.merge(vectors_of(other_model, pot=[3, 4])).hashes) == 1


def test_half_whitening_takes_the_root_of_the_variances_ratio():
    vectors = np.random.default_rng(0).normal(size=(4000, 2)) * [4, 1]
    column = VectorColumn(vectors.astype(np.float32))
    projection = PcaProjection.fit(column, np.arange(4000), components=2, whitening=0.5)
    np.testing.assert_allclose(projection.apply(column).var(axis=0), [0.8, 0.2], atol=0.02)
