import numpy as np

from nextpick.data.attributes import make_column
from nextpick_training.models.eges_warm_start import group_by_attributes, project_pretrained_vectors
from tests.support import shop
from tests.support.jobs import features_of


def groups_of(values, kind):
    """Return, for each item, the first item of its group."""
    table = shop.table([(f"i{n}", value) for n, value in enumerate(values)], about=kind)
    groups = group_by_attributes(features_of(table), len(table)).tolist()
    return [groups.index(group) for group in groups]


def test_items_are_alike_by_their_known_tokens_in_any_order():
    tags = [["a", "b"], ["b", "rare", "a"], ["a"], ["odd"], None, None]
    assert groups_of(tags, "list") == [0, 0, 2, 3, 4, 5]


def test_items_with_vectors_are_alike_only_if_the_vectors_are():
    assert groups_of([[1, 0], [1.0001, 0], [0, 1], [-1, -1], None], "vector") == [0, 0, 2, 3, 4]


def test_starting_vectors_keep_the_distances_and_fill_up_with_zeros():
    vectors = project_pretrained_vectors(
        make_column("vector", [[0, 0], [3, 0], [3, 4], None]), 4, 5
    )
    sides = np.linalg.norm(vectors[[0, 1, 2]] - vectors[[1, 2, 0]], axis=1)
    np.testing.assert_allclose(sides / sides[2], [0.6, 0.8, 1], atol=1e-6)
    assert not vectors[3].any()
    assert not vectors[:, 2:].any()
