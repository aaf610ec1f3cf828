import numpy as np
import pytest

from nextpick.catalogue.merge import merge_items
from nextpick.data.dataset import Dataset
from nextpick.data.encoders import MAX_PROJECTED_NORM
from nextpick.data.features import Vocabulary
from nextpick.errors import InputError
from nextpick.recall.paths.content import Content
from tests.support import shop, vector_shop
from tests.support.jobs import features_of, history_of, recalled

DATA = vector_shop.dataset()
VOCABULARY = Vocabulary.fit(DATA.items, np.arange(DATA.active_item_count))


def table_of(*vectors):
    return shop.table([(f"i{n}", vector) for n, vector in enumerate(vectors)], look="vector")


def test_vectors_are_saved_as_one_mapped_array(tmp_path):
    DATA.save(tmp_path / "data")
    vectors = Dataset.load(tmp_path / "data").items.columns["look"].vectors
    assert isinstance(vectors.base, np.memmap)
    np.testing.assert_array_equal(vectors, DATA.items.columns["look"].vectors, strict=True)
    assert vectors.dtype == np.float32


def test_a_vector_becomes_32_centred_coordinates_of_about_unit_length(tmp_path):
    VOCABULARY.save(tmp_path / "vocabulary")
    features = Vocabulary.load(tmp_path / "vocabulary").encode(DATA.items)
    trained = features.weights[: DATA.active_item_count, features.is_dense]
    assert features.is_dense.tolist() == [False] + [True] * 32
    assert features.tokens[0].tolist() == list(range(33))
    np.testing.assert_allclose(trained.mean(axis=0), 0, atol=1e-5)
    assert (trained**2).sum(axis=1).mean() == pytest.approx(1, abs=1e-4)
    assert (np.diff(trained.var(axis=0)) <= 0).all()


def test_negative_and_zero_coordinates_count_and_a_missing_vector_is_unk():
    features = features_of(table_of([2, 0], [-2, 0], [0, 1], [0, -1], None))
    assert features.has_known_attributes().tolist() == [True] * 4 + [False] * 2
    assert features.weights[4].tolist() == [1, 0, 0]


def test_only_trained_rows_shape_the_projection_and_an_outlier_is_shortened():
    table = table_of([1, 0], [-1, 0], [0, 50], [1e30, 0])
    weights = Vocabulary.fit(table, np.arange(2)).encode(table).weights[:, 1:]
    np.testing.assert_allclose(
        np.abs(weights), [[1], [1], [0], [MAX_PROJECTED_NORM], [0]], atol=1e-6
    )


@pytest.mark.parametrize("vectors", [([0.1, 0.7],) * 3, ([0.1, 0.7], None), (None, None)])
def test_vectors_that_do_not_differ_give_no_field(vectors):
    assert features_of(table_of(*vectors)).field_presence().shape == (len(vectors) + 1, 0)


def test_a_newer_file_must_keep_the_length():
    with pytest.raises(InputError, match="lengths 2 and 48"):
        merge_items(DATA.item_snapshot, ["a0-0"], table_of([0.5, 1]), {}, keep_columns=True)
    with pytest.raises(InputError, match=r"'look' have the length 2, but .* 48"):
        VOCABULARY.encode(table_of([0.5, 1]))


def test_content_finds_a_cold_item_by_its_vector(tmp_path):
    items = len(DATA.items)
    arrays = {"log_counts": np.zeros(0, np.float32)}
    path = Content(tmp_path, np.arange(items), {"decay": 0.7, "popularity": 0.0}, arrays)
    path.arrays |= path.catalogue_arrays(VOCABULARY.encode(DATA.items))
    for aisle in range(shop.AISLES):
        found = recalled(path, history_of(DATA, f"u{aisle}"), shop.AISLE_LENGTH + 1)
        assert f"a{aisle}-new" in DATA.items.ids.ids(found.rows)
