"""The three MovieLens layouts: 100K, 1M and the current one."""

import re
from dataclasses import dataclass
from pathlib import Path

from nextpick.data.attributes import AttributeKind
from nextpick.errors import InputError
from nextpick_training.ingest.csv import CsvDialect
from nextpick_training.ingest.raw_table import RawTable

Columns = dict[str, list[str | None]]

GENRES = [
    *("unknown", "Action", "Adventure", "Animation", "Children's", "Comedy", "Crime"),
    *("Documentary", "Drama", "Fantasy", "Film-Noir", "Horror", "Musical", "Mystery"),
    *("Romance", "Sci-Fi", "Thriller", "War", "Western"),
]
NO_GENRES = "(no genres listed)"
RATING_COLUMNS = ["userId", "movieId", "rating", "timestamp"]
MOVIE_COLUMNS = ["movieId", "title", "genres"]
HEADERLESS_FILES = {
    "u.data": ("\t", RATING_COLUMNS),
    "u.item": ("|", ["movieId", "title", "released", "on video", "url", *GENRES]),
    "u.user": ("|", ["userId", "age", "gender", "occupation", "zip"]),
    "ratings.dat": ("::", RATING_COLUMNS),
    "movies.dat": ("::", MOVIE_COLUMNS),
    "users.dat": ("::", ["userId", "gender", "age", "occupation", "zip"]),
}
LAYOUTS = (
    ("ratings.csv", "movies.csv", None),
    ("ratings.dat", "movies.dat", "users.dat"),
    ("u.data", "u.item", "u.user"),
)


@dataclass(frozen=True)
class MovieLensFolder:
    ratings: Path
    items: Path | None
    users: Path | None


def open_folder(folder: Path) -> MovieLensFolder:
    for names in LAYOUTS:
        ratings, items, users = (
            folder / name if name and (folder / name).is_file() else None for name in names
        )
        if ratings:
            return MovieLensFolder(ratings, items, users)
    raise InputError(
        f"{folder} is a folder, but not a MovieLens one: it has no ratings.csv, ratings.dat or "
        "u.data. Name the event files themselves, and an items file with --items."
    )


def default_encoding(path: Path) -> str:
    """A file's encoding when none is given."""
    return "latin-1" if path.name.removesuffix(".gz") in ("movies.dat", "u.item") else "utf-8"


def detect_headerless_dialect(path: Path, head: str) -> CsvDialect | None:
    """The dialect of a file that has both the name and the look of a headerless MovieLens file."""
    delimiter, names = HEADERLESS_FILES.get(path.name.removesuffix(".gz"), ("", []))
    if names and re.match(rf"\s*\d+{re.escape(delimiter)}", head):
        return CsvDialect(names, delimiter, quote="", escape="")
    return None


def convert_attributes(
    source: RawTable, columns: Columns
) -> tuple[Columns, dict[str, AttributeKind]]:
    """The attributes of a MovieLens file, with their kinds. Other files' pass through."""
    if source.names in (HEADERLESS_FILES["u.user"][1], HEADERLESS_FILES["users.dat"][1]):
        return columns, {"occupation": "category", "zip": "category"}
    genres: list[str | None]
    if source.names == HEADERLESS_FILES["u.item"][1]:
        genres = [
            "|".join(genre for genre in GENRES[1:] if columns[genre][row] == "1") or None
            for row in range(len(columns["title"]))
        ]
    elif source.names == MOVIE_COLUMNS:
        genres = [None if cell == NO_GENRES else cell for cell in columns["genres"]]
    else:
        return columns, {}
    years = [(re.findall(r"\((\d{4})\)", title or "") or [None])[-1] for title in columns["title"]]
    movies = {"title": columns["title"], "genres": genres, "year": years}
    return movies, {"genres": "list", "year": "number"}
