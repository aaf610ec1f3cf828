"""Recognises the files of the three MovieLens layouts: 100K, 1M and the current one."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from nextpick.data.attributes import AttributeKind
from nextpick_training.ingest.formats.csv_dialect import CsvDialect
from nextpick_training.ingest.raw_table import Cells, RawTable


class FolderLayout(NamedTuple):
    """The names of the files in one kind of MovieLens folder."""

    ratings: str
    items: str
    users: str | None


class HeaderlessFormat(NamedTuple):
    """The delimiter and the columns of a MovieLens file that has no header line."""

    delimiter: str
    column_names: list[str]


@dataclass(frozen=True)
class MovieLensFiles:
    """The files that were found in a MovieLens folder."""

    ratings: Path
    items: Path | None
    users: Path | None


LAYOUTS = (
    FolderLayout(ratings="ratings.csv", items="movies.csv", users=None),
    FolderLayout(ratings="ratings.dat", items="movies.dat", users="users.dat"),
    FolderLayout(ratings="u.data", items="u.item", users="u.user"),
)
GENRES = [
    *("Action", "Adventure", "Animation", "Children's", "Comedy", "Crime"),
    *("Documentary", "Drama", "Fantasy", "Film-Noir", "Horror", "Musical", "Mystery"),
    *("Romance", "Sci-Fi", "Thriller", "War", "Western"),
]
NO_GENRES = "(no genres listed)"
RATING_COLUMNS = ["userId", "movieId", "rating", "timestamp"]
MOVIE_COLUMNS = ["movieId", "title", "genres"]
MOVIE_COLUMNS_100K = ["movieId", "title", "released", "on video", "url", "unknown", *GENRES]
USER_COLUMNS_100K = ["userId", "age", "gender", "occupation", "zip"]
USER_COLUMNS_1M = ["userId", "gender", "age", "occupation", "zip"]
HEADERLESS_FILES = {
    "u.data": HeaderlessFormat("\t", RATING_COLUMNS),
    "u.item": HeaderlessFormat("|", MOVIE_COLUMNS_100K),
    "u.user": HeaderlessFormat("|", USER_COLUMNS_100K),
    "ratings.dat": HeaderlessFormat("::", RATING_COLUMNS),
    "movies.dat": HeaderlessFormat("::", MOVIE_COLUMNS),
    "users.dat": HeaderlessFormat("::", USER_COLUMNS_1M),
}
LATIN_1_FILES = ("movies.dat", "u.item")


def find_files(folder: Path) -> MovieLensFiles | None:
    """Find the files of a MovieLens folder. Return None if the folder is no such one."""
    for layout in LAYOUTS:
        ratings = _existing_file(folder, layout.ratings)
        if ratings is not None:
            items = _existing_file(folder, layout.items)
            users = _existing_file(folder, layout.users)
            return MovieLensFiles(ratings, items, users)
    return None


def default_encoding(path: Path) -> str:
    """Return the encoding to read a file with if the user named none."""
    return "latin-1" if path.name.removesuffix(".gz") in LATIN_1_FILES else "utf-8"


def detect_headerless_dialect(path: Path, head: str) -> CsvDialect | None:
    """Return the dialect of a file that has both the name and the look of a headerless one."""
    file_format = HEADERLESS_FILES.get(path.name.removesuffix(".gz"))
    if file_format is None:
        return None
    starts_with_id = re.match(rf"\s*\d+{re.escape(file_format.delimiter)}", head)
    if not starts_with_id:
        return None
    return CsvDialect(file_format.column_names, file_format.delimiter, quote="", escape="")


def convert_attributes(
    raw: RawTable, columns: dict[str, Cells]
) -> tuple[dict[str, Cells], dict[str, AttributeKind]]:
    """Return the attribute columns of a MovieLens table, and the kinds that they are known to have.

    Movies get a title, a list of genres and a year. Any other table's columns are left as they are.
    """
    if raw.column_names in (USER_COLUMNS_100K, USER_COLUMNS_1M):
        return columns, {"occupation": "category", "zip": "category"}
    genres: Cells
    if raw.column_names == MOVIE_COLUMNS_100K:
        genres = [_join_genre_flags(columns, row) for row in range(len(columns["title"]))]
    elif raw.column_names == MOVIE_COLUMNS:
        genres = [None if cell == NO_GENRES else cell for cell in columns["genres"]]
    else:
        return columns, {}
    years = [_year_in_title(title) for title in columns["title"]]
    movies = {"title": columns["title"], "genres": genres, "year": years}
    return movies, {"genres": "list", "year": "number"}


def _existing_file(folder: Path, name: str | None) -> Path | None:
    if name is not None and (folder / name).is_file():
        return folder / name
    return None


def _join_genre_flags(columns: dict[str, Cells], row: int) -> str | None:
    """Make one cell of a movie's genres, for which the 100K layout has a column of 0 or 1 each."""
    genres = [genre for genre in GENRES if columns[genre][row] == "1"]
    return "|".join(genres) or None


def _year_in_title(title: str | None) -> str | None:
    """Return the last year in brackets, as in "Toy Story (1995)"."""
    years: list[str] = re.findall(r"\((\d{4})\)", title or "")
    return years[-1] if years else None
