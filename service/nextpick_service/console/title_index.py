"""An index of titles that ignores case, accents and punctuation.

It is built and scanned in blocks, so that no single step holds the GIL for long enough to keep the
event loop waiting.
"""

import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice

import numpy as np

from nextpick.data.arrays import Bools
from nextpick.data.ids import IdMap
from nextpick_service.console.cards import MAX_TITLE_LENGTH

TITLES_PER_BLOCK = 2048
MAX_QUERY_WORDS = 8

MAX_TITLES_CHECKED = 20_000
"""Words so common that they pass this limit find items only in the catalogue's first rows."""

ARTICLES = frozenset(("the", "a", "an"))
APOSTROPHES = "`\N{ACUTE ACCENT}\N{MODIFIER LETTER APOSTROPHE}"
"""These are typed as apostrophes, although Unicode does not count them as punctuation."""


class TitleIndex:
    """Finds titles by their text. Each method returns a mask with shape (titles,)."""

    def __init__(self, titles: IdMap) -> None:
        self._full_hashes = np.empty(len(titles), np.int64)
        self._main_hashes = np.empty(len(titles), np.int64)
        self._blocks: list[str] = []
        """The words of each title, one title to a line."""
        remaining = iter(titles)
        for start in range(0, len(titles), TITLES_PER_BLOCK):
            block = list(islice(remaining, TITLES_PER_BLOCK))
            folded = _fold(block)
            rows = slice(start, start + len(block))
            self._full_hashes[rows] = list(map(_hash_full_title, block, folded))
            self._main_hashes[rows] = list(map(_hash_main_title, block, folded))
            self._blocks.append("".join(map(_line_of_words, folded)))

    def same_title(self, text: str) -> Bools:
        """Mark the titles that are the text."""
        return np.asarray(self._full_hashes == _hash_full_title(text, *_fold([text])))

    def same_main_title(self, text: str) -> Bools:
        """Mark the titles that are the text, apart from an article and an ending in brackets."""
        return np.asarray(self._main_hashes == _hash_main_title(text, *_fold([text])))

    def with_words(self, text: str, *, whole: bool) -> tuple[Bools, bool]:
        """Mark the titles that have all of the text's words, and say if every title was checked."""
        (folded,) = _fold([text])
        words = sorted(set(_split_words(folded)), key=lambda word: (-len(word), word))
        terms = [f" {word} " if whole else word for word in words[:MAX_QUERY_WORDS]]
        matches = np.zeros(len(self._full_hashes), bool)
        if not terms:
            return matches, True
        candidates = self._candidate_lines(terms)
        for row, line in islice(candidates, MAX_TITLES_CHECKED):
            matches[row] = all(term in line for term in terms)
        return matches, next(candidates, None) is None

    def _candidate_lines(self, terms: list[str]) -> Iterator[tuple[int, str]]:
        """Yield the row and text of each line that has the term which is rarest in its block."""
        for block_number, block in enumerate(self._blocks):
            rarest_term = _find_rarest_term(block, terms)
            if rarest_term is None:
                continue
            row = block_number * TITLES_PER_BLOCK
            line_end = 0
            offset = block.find(rarest_term)
            while offset >= 0:
                row += block.count("\n", line_end, offset)
                line_start = block.rfind("\n", 0, offset) + 1
                line_end = block.find("\n", offset)
                yield row, block[line_start:line_end]
                offset = block.find(rarest_term, line_end)


def _find_rarest_term(block: str, terms: list[str]) -> str | None:
    """Return the term that a block has least often, or None if it lacks any of them."""
    counts = {}
    for term in terms:
        counts[term] = block.count(term)
        if not counts[term]:
            return None
    return min(terms, key=counts.__getitem__)


def _fold(titles: Sequence[str]) -> list[str]:
    """Return the titles in lower case and without accents. Any punctuation but `(` becomes `-`."""
    text = "\n".join(title[:MAX_TITLE_LENGTH].replace("\n", " ") for title in titles)
    table = {ord(character): _fold_character(character) for character in set(text)}
    return text.translate(table).split("\n")


@cache
def _fold_character(character: str) -> str:
    if character in "\n(":
        return character
    if character.isspace():
        return " "
    category = unicodedata.category(character)
    if category.startswith("P") or character in APOSTROPHES:
        return "-"
    if category == "Cf":  # An invisible mark, such as a soft hyphen.
        return ""
    decomposed = unicodedata.normalize("NFKD", character).casefold()
    return "".join(part for part in decomposed if not unicodedata.combining(part))


def _split_words(folded: str) -> list[str]:
    return folded.replace("-", " ").replace("(", " ").split()


def _line_of_words(folded: str) -> str:
    """Return a title's words between spaces. `spider-man` gives `spider man spiderman`."""
    line = folded.replace("(", " ")
    if "-" not in line:
        return f" {line} \n"
    joined = [word.replace("-", "") for word in line.split() if "-" in word.strip("-")]
    return f" {line.replace('-', ' ')} {' '.join(joined)} \n"


def _hash_full_title(title: str, folded: str) -> int:
    """Hash a title without its spaces and punctuation, unless it has nothing else."""
    return hash("".join(_split_words(folded)) or title.strip())


def _hash_main_title(title: str, folded: str) -> int:
    """Hash a title so that `Matrix, The (1999)`, `The Matrix` and `Matrix` are the same."""
    words = _split_words(folded.partition(" (")[0])
    if len(words) > 1 and words[0] in ARTICLES:
        del words[0]
    elif len(words) > 1 and words[-1] in ARTICLES:
        del words[-1]
    return hash("".join(words) or title.strip())
