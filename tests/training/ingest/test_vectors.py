import numpy as np
import pytest

from nextpick.config.settings import Settings
from nextpick.errors import InputError
from nextpick_training.ingest.dataset import read_attribute_table
from nextpick_training.ingest.sources import choose_source

EXPECTED = np.array([[0.5, -2, 1e-3], [np.nan] * 3, [0, 1, 0]], np.float32)


@pytest.fixture
def column(write):
    def column(*cells, kinds=None):
        rows = "".join(f'i{n},"{cell}"\n' for n, cell in enumerate(cells))
        path = write(f"id,look\n{rows}")
        table = read_attribute_table(
            choose_source(path, Settings()), "item", Settings(), kinds=kinds or {}
        )
        return table.columns["look"]

    return column


@pytest.mark.parametrize(
    "cells",
    [
        ("[0.5, -2.0, 1e-03]", "", "[0, 1, 0]"),
        ("0.5|-2|.001", "NA", "0 | 1 | 0"),
        ("[ 0.5 -2.\n  0.001]", "[]", "[0. 1. 0.]"),
    ],
)
def test_a_cell_may_hold_a_vector_or_none(column, cells):
    np.testing.assert_array_equal(column(*cells).vectors, EXPECTED, strict=True)


def test_native_lists_of_floats_are_vectors_whatever_their_name(write, write_parquet):
    lines = '{"id":1,"text":[0.5,-2,0.001]}\n{"id":2}\n{"id":3,"text":[0.0,1.0,0.0]}'
    rows = "VALUES (1, [0.5, -2, 0.001]), (2, NULL), (3, [0, 1, 0])"
    parquet = write_parquet(f"SELECT id, v::FLOAT[] AS text FROM ({rows}) t(id, v)")
    for path in (write(lines), parquet):
        table = read_attribute_table(choose_source(path, Settings()), "item", Settings())
        np.testing.assert_array_equal(table.columns["text"].vectors, EXPECTED)


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (("3|17|4", "5|6|7"), "list"),
        (("1.5", "2.5"), "number"),
        (("1.5", "2.5", "1.5|2.5"), "list"),
        (("S|M", "M|L", "7.5|8"), "list"),
    ],
)
def test_codes_labels_and_single_numbers_are_not_vectors(column, capsys, cells, kind):
    assert column(*cells).kind == kind
    assert "vector" not in capsys.readouterr().err


def test_numbers_in_lists_of_all_lengths_stay_labels_with_a_warning(column, capsys):
    assert column("7.5|8", "7|7.5|8", "6|7|8|9.5").kind == "list"
    assert "item 'i1' has the length 3, where others have 2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("[0.1, 0.2, 0.3]", "has the length 3, where others have 2"),
        ("[0.1, NaN]", "holds 'NaN', which is not a finite"),
        ("-inf|0.1", "holds '-inf'"),
        ("[0.1, null]", "holds 'null'"),
        ("[1e60, 0.1]", "holds '1e60'"),
        ("pending", "holds 'pending'"),
    ],
)
def test_a_bad_vector_names_its_item_and_the_cause(column, cell, cause):
    with pytest.raises(InputError, match=f"'look' of the item 'i0' {cause}"):
        column(cell, "[0.1, 0.2]", "[0.3, 0.4]")


def test_a_column_trained_as_vectors_stays_so(column):
    assert column("1|0", kinds={"look": "vector"}).vectors.tolist() == [[1, 0]]
    assert column("", kinds={"look": "vector"}).value(0) is None


def test_users_may_have_vectors(read, write):
    result = read("user,item\nu,a\nv,a\n", users=write("id,taste\nv,0.5|1\n"))
    assert result.summary["attributes"]["users"] == {"taste": "vector"}
    assert result.dataset.users.columns["taste"].present.tolist() == [False, True]


@pytest.mark.parametrize(
    ("name", "cause"), [("lok", "is no attribute"), ("brand", "is read as category")]
)
def test_a_wrong_name_to_start_eges_from_is_refused_on_reading(read, write, name, cause):
    items = write("id,look,brand\na,0.5|1,acme\n")
    with pytest.raises(InputError, match=f"eges.start_from: '{name}' {cause}.*one of 'look'"):
        read("user,item\nu,a\n", items=items, path_sections={"eges": {"start_from": name}})
