"""The usual names and values by which a shop's attributes say that an item is not on sale."""

import re

from nextpick.data.attributes import AttributeValue, normalise_name

BOOLEAN_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), False),
}

# The patterns match normalised names and values.
SHOWN_FLAG = re.compile("(is)?(published|active|enabled|visible|visibility)")
HIDDEN_FLAG = re.compile(
    "ishidden|hide|(is)?(draft|unpublished|archived|deleted|disabled|inactive|discontinued)"
)
STATUS = re.compile(
    "(product|item|post|listing|publish|publication)?(status|state)"
    "|catalog(ue)?visibility|visibilityincatalog(ue)?"
)
IN_STOCK_FLAG = re.compile("(is)?(instock|available|availableforsale)|g?availability|stockstatus")
SOLD_OUT_FLAG = re.compile("(is)?(soldout|outofstock)")
STOCK_COUNT = re.compile(
    "(variant)?(stock|inventory)(quantity|qty|count|level)?"
    "|(quantity|qty|units)(instock|available|onhand)|available(quantity|qty)"
)

HIDDEN_WORD = re.compile(
    "(auto)?draft|unpublished|hidden|private|unlisted|pending|archived|trash(ed)?|deleted|disabled"
    "|inactive|discontinued|notvisible(individually)?|(httpsschemaorg|httpschemaorg)?"
    "(outofstock|soldout|discontinued)|unavailable|notavailable|notinstock"
)
SHOWN_WORD = re.compile(
    "active|publish(ed)?|public|live|visible|enabled|catalog(search)?|search|available"
    "|.*(instock|preorder|backorder|limitedavailability)"
)
NUMBER = re.compile(r"-?\d+([.,]\d+)?([eE][-+]?\d+)?")


def value_hides(name: str, value: AttributeValue) -> bool | None:
    """Say whether an attribute's value hides its item. Return None if it does not say."""
    if value is None:
        return None
    text = str(value)
    normalised = normalise_name(name)
    if HIDDEN_FLAG.fullmatch(normalised) or SOLD_OUT_FLAG.fullmatch(normalised):
        return _is_on(text)
    if any(pattern.fullmatch(normalised) for pattern in (SHOWN_FLAG, IN_STOCK_FLAG, STOCK_COUNT)):
        return _is_off(text)
    return _is_hidden_word(text) if STATUS.fullmatch(normalised) else None


def _is_on(text: str) -> bool | None:
    return BOOLEAN_WORDS.get(text.lower())


def _is_off(text: str) -> bool | None:
    """Read a flag, a count or a word. WooCommerce writes -1 for a draft."""
    number = text.removeprefix("'")
    if NUMBER.fullmatch(number):
        return float(number.replace(",", ".")) <= 0
    is_on = _is_on(text)
    return _is_hidden_word(text) if is_on is None else not is_on


def _is_hidden_word(text: str) -> bool | None:
    word = normalise_name(text)
    if HIDDEN_WORD.fullmatch(word):
        return True
    return False if SHOWN_WORD.fullmatch(word) else None
