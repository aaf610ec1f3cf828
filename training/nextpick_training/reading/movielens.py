"""The three MovieLens layouts: 100K, 1M and the current one."""

import re
from dataclasses import dataclass
from pathlib import Path

from nextpick.data.attributes import Kind
from nextpick.errors import InputError
from nextpick_training.reading.dialect import Dialect
from nextpick_training.reading.source import Source

Columns = dict[str, list[str | None]]

GENRES = [
    *("unknown", "Action", "Adventure", "Animation", "Children's", "Comedy", "Crime"),
    *("Documentary", "Drama", "Fantasy", "Film-Noir", "Horror", "Musical", "Mystery"),
    *("Romance", "Sci-Fi", "Thriller", "War", "Western"),
]
NO_GENRES = "(no genres listed)"
RATING_NAMES = ["userId", "movieId", "rating", "timestamp"]
MOVIE_NAMES = ["movieId", "title", "genres"]
HEADERLESS = {
    "u.data": ("\t", RATING_NAMES),
    "u.item": ("|", ["movieId", "title", "released", "on video", "url", *GENRES]),
    "u.user": ("|", ["userId", "age", "gender", "occupation", "zip"]),
    "ratings.dat": ("::", RATING_NAMES),
    "movies.dat": ("::", MOVIE_NAMES),
    "users.dat": ("::", ["userId", "gender", "age", "occupation", "zip"]),
}
LAYOUTS = (
    ("ratings.csv", "movies.csv", None),
    ("ratings.dat", "movies.dat", "users.dat"),
    ("u.data", "u.item", "u.user"),
)


@dataclass(frozen=True)
class Folder:
    ratings: Path
    items: Path | None
    users: Path | None


def open_folder(folder: Path) -> Folder:
    for names in LAYOUTS:
        ratings, items, users = (
            folder / name if name and (folder / name).is_file() else None for name in names
        )
        if ratings:
            return Folder(ratings, items, users)
    raise InputError(
        f"{folder} is a folder, but not a MovieLens one: it has no ratings.csv, ratings.dat or "
        "u.data. Name the event files themselves, and an items file with --items."
    )


def encoding_of(path: Path) -> str:
    """A file's encoding when none is given."""
    return "latin-1" if path.name.removesuffix(".gz") in ("movies.dat", "u.item") else "utf-8"


def dialect_of(path: Path, head: str) -> Dialect | None:
    """The dialect of a file that has both the name and the look of a headerless MovieLens file."""
    delimiter, names = HEADERLESS.get(path.name.removesuffix(".gz"), ("", []))
    if names and re.match(rf"\s*\d+{re.escape(delimiter)}", head):
        return Dialect(names, delimiter, quote="", escape="")
    return None


def attributes_of(source: Source, columns: Columns) -> tuple[Columns, dict[str, Kind]]:
    """The attributes of a MovieLens file, with their kinds. Other files' pass through."""
    if source.names in (HEADERLESS["u.user"][1], HEADERLESS["users.dat"][1]):
        return columns, {"occupation": "category", "zip": "category"}
    genres: list[str | None]
    if source.names == HEADERLESS["u.item"][1]:
        genres = [
            "|".join(genre for genre in GENRES[1:] if columns[genre][row] == "1") or None
            for row in range(len(columns["title"]))
        ]
    elif source.names == MOVIE_NAMES:
        genres = [None if cell == NO_GENRES else cell for cell in columns["genres"]]
    else:
        return columns, {}
    years = [(re.findall(r"\((\d{4})\)", title or "") or [None])[-1] for title in columns["title"]]
    movies = {"title": columns["title"], "genres": genres, "year": years}
    return movies, {"genres": "list", "year": "number"}
