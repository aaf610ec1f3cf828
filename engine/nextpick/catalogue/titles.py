"""What to call an item when people read about it."""

from collections.abc import Mapping

from nextpick.data.attributes import AttributeKind

TITLE_WORDS = ("title", "name", "description")


def find_title_attribute(
    kinds: Mapping[str, AttributeKind], preferred: str | None = None
) -> str | None:
    """The attribute that is named like a title, or else the first text."""
    if preferred in kinds:
        return preferred
    labelled = [name for name, kind in kinds.items() if kind in ("text", "category")]
    named = [name for word in TITLE_WORDS for name in labelled if word in name.lower()]
    texts = [name for name in (*named, *labelled) if kinds[name] == "text"]
    return next(iter(texts + named), None)
