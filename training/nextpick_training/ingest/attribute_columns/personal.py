"""Recognises the columns of a users table that hold a name, an address, an email or a phone."""

import re

from nextpick.catalogue.sale_status import BOOLEAN_WORDS
from nextpick.data.attributes import normalise_name
from nextpick_training.ingest.raw_table import Cells

PERSON = (
    "customer|cust|user|client|member|buyer|shopper|contact|account|person|profile|recipient"
    "|billing|shipping|delivery|billto|shipto|address|traits|properties|attributes|labels"
)
PERSONAL_NAME = re.compile(
    rf"(.*({PERSON})s?)?(name|first|last|login)"
    r"|customer|kunde|kundenname|.*name(first|last|full|given|family|middle)|(bill|ship)to"
    r"|.*(contact|handy|mobil|telefon|cell)(number|nummer|no|nr)"
    r"|.*(last|login|signin|signup|registration|remote|client|user)ip"
    r"|.*(first|last|full|given|family|middle|maiden|sur|fore|nick|nice|display|real|legal)names?"
    r"|[fl]name|vorname|nachname|nom|pr[eé]nom|nombre|apellidos?|tel|telno|cell|ip"
    r"|.*(e?mails?|phones?|telefone?|tel[eé]fono|mobile|fax|whatsapp)(number|num|no)?\d?"
    r"|.*(address|addresses|addr|adresse|street|strasse)(line|name|number)?\d?"
    r"|.*(housenumber|line[12]|(address|billing|shipping)company)|(customer)?notes?"
)
"""Matches normalised names by their ends, so that `address.city` and `email_opt_in` are kept."""

SECRET_NAME = re.compile(
    r".*(password|passwd|iban|passport|socialsecurity).*|(user)?(pass|pwd|salt)|ssn"
    r"|.*(token|secret|(activation|api)key|(card|tax|vat)(number|no|id))"
)
"""Matches the credentials and official numbers that `SELECT * FROM users` brings along."""

PERSONAL_VALUE = re.compile(
    r"[^\s@]{1,64}@[^\s@]+\.\w{2,}"  # an email address
    r"|^'?\+\d[\d ()-]{7,18}$"  # an international phone number
    r"|^\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4}$"  # a North American one
    r'|"(first_?name|last_?name|address_?1|street|phone)":'  # an object with such keys
)
MAX_SAMPLED_CELLS = 1_000
MAX_SAMPLED_LENGTH = 500
MIN_PERSONAL_SHARE = 0.2


def is_personal_column(name: str, cells: Cells) -> bool:
    """Say whether a column tells who a user is or how to reach them, by its name or its values."""
    filled = [cell for cell in cells if cell]
    # `verified_email` and `is_mobile` are flags.
    if all(cell.lower() in BOOLEAN_WORDS for cell in filled):
        return False
    normalised = normalise_name(name)
    if PERSONAL_NAME.fullmatch(normalised) or SECRET_NAME.fullmatch(normalised):
        return True
    sample = filled[:: 1 + len(filled) // MAX_SAMPLED_CELLS]
    personal_count = sum(bool(PERSONAL_VALUE.search(cell[:MAX_SAMPLED_LENGTH])) for cell in sample)
    return personal_count >= MIN_PERSONAL_SHARE * len(sample)
