"""Tells lists such as `Kitchen, Wood` from single values such as `Smith, John`."""

import re
from collections.abc import Collection

from nextpick.data.attributes import normalise_name

TAG_NAME = re.compile(r".*(tags?|keywords|categories|genres|labels|topics|(tag|category)ids)")
"""A column with such a name is a list even if its values could be numbers, as `3,17` could."""

PLURAL_NAME = re.compile(
    r".*(collections|colou?rs|sizes|materials|features|interests|skills|languages|platforms"
    r"|themes|styles|subjects|brands|countries|allergens|images)"
)
SINGLE_VALUE_NAME = re.compile(
    r".*(name|authors?|artists?|directors?|creators?|editors?|owner|seller|vendor|brand|publisher"
    r"|manufacturer|company|address\d?|street|location|city|place)"
)
MAX_MEAN_WORDS_IN_TAG = 3
MIN_ALSO_FIRST_SHARE = 0.3
"""The share of the labels after a comma that must also come first in some value."""

UNESCAPED_COMMA = re.compile(r"(?<!\\),")


def split_at_commas(text: str) -> list[str]:
    r"""Split a text into labels. WooCommerce writes a comma within a label as `\,`."""
    return [part.replace("\\,", ",").strip() for part in UNESCAPED_COMMA.split(text)]


def is_tag_name(name: str) -> bool:
    """Say whether a column's name, such as `tags`, leaves no doubt that it holds lists."""
    return bool(TAG_NAME.fullmatch(normalise_name(name)))


def are_comma_lists(name: str, texts: Collection[str], *, is_known_list: bool) -> bool:
    """Say whether commas separate labels in a column with these distinct texts."""
    if any("|" in text for text in texts) or not any("," in text for text in texts):
        return False
    normalised = normalise_name(name)
    if is_tag_name(name) or PLURAL_NAME.fullmatch(normalised):
        return True
    if SINGLE_VALUE_NAME.fullmatch(normalised):
        return is_known_list and _labels_recombine(texts)
    return is_known_list or _labels_recombine(texts)


def _labels_recombine(texts: Collection[str]) -> bool:
    """Say whether the parts are short, and turn up in different places of different values.

    The parts of a name or an address keep their places: `Inc.` and `TX` never come first.
    """
    label_lists = [split_at_commas(text) for text in texts]
    labels = [label for label_list in label_lists for label in label_list]
    word_count = sum(len(label.split()) for label in labels)
    if word_count > MAX_MEAN_WORDS_IN_TAG * len(labels):
        return False
    if all(re.fullmatch(r"[-+\d. ]*", label) for label in labels):
        return False
    # A person's name always has two parts, and a list's length varies.
    if {len(label_list) for label_list in label_lists} == {2}:
        return False
    first = {label_list[0] for label_list in label_lists}
    later = {label for label_list in label_lists for label in label_list[1:]}
    return len(first & later) >= max(2, MIN_ALSO_FIRST_SHARE * len(later))
