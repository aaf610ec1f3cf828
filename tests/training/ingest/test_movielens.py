import pytest

from nextpick.config.settings import Settings
from nextpick.errors import InputError
from nextpick_training.ingest.dataset import read_attribute_table
from nextpick_training.ingest.sources import choose_source

TITLE = '"Léon", 2 (1994)'
LAYOUTS = {
    "100k": {
        "u.data": b"1\t9\t4\t881250949\n",
        "u.item": f"9|{TITLE}|01-Jan-1994||url|0|1|0|0|0|1{'|0' * 13}\n".encode("latin-1"),
        "u.user": b"1|24|M|10|85711\n",
    },
    "1m": {
        "ratings.dat": b"1::9::4::881250949\n",
        "movies.dat": f"9::{TITLE}::Action|Comedy\n".encode("latin-1"),
        "users.dat": b"1::M::24::10::85711\n",
    },
    "latest": {
        "ratings.csv": "userId,movieId,rating,timestamp\n1,9,4.0,881250949\n",
        "movies.csv": 'movieId,title,genres\n9,"""Léon"", 2 (1994)",Action|Comedy\n',
    },
}


def first_row(table):
    return {name: table.values(name)[0] for name in table.columns}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_folder_brings_its_attributes_and_its_files_read_alone(read, write, tmp_path, layout):
    ratings, movies, *users = (write(data, name) for name, data in LAYOUTS[layout].items())
    movie = {"title": TITLE, "genres": ["Action", "Comedy"], "year": 1994}
    user = {"age": 24, "gender": "M", "occupation": "10", "zip": "85711"}

    folder = read(tmp_path)
    ratings_alone = read(ratings)
    movies_alone = read_attribute_table(choose_source(movies, Settings()), "item", Settings())

    assert folder.pairs == ratings_alone.pairs == [("1", "9")]
    assert folder.times == ["1997-12-04T15:55:49Z"]
    assert first_row(folder.dataset.items) == first_row(movies_alone) == movie
    assert first_row(folder.dataset.users) == (user if users else {})


def test_a_named_items_file_replaces_the_folders(read, write, tmp_path):
    for name, data in LAYOUTS["1m"].items():
        write(data, name)
    assert first_row(read(tmp_path, items=write("id,mood\n9,é\n")).dataset.items) == {"mood": "é"}


def test_another_folder_is_refused(read, tmp_path):
    with pytest.raises(InputError, match="not a MovieLens one"):
        read(tmp_path)
