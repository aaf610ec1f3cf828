"""Recognises a column of prices, such as `9.00 USD` or `€12,50`, and takes off their currency."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from nextpick.data.attributes import normalise_name

CODES_BY_SIGN = {
    "$": "USD CAD AUD NZD MXN SGD HKD TWD ARS CLP COP UYU BRL",
    "US$": "USD", "C$": "CAD", "CA$": "CAD", "A$": "AUD", "AU$": "AUD", "NZ$": "NZD",
    "MX$": "MXN", "S$": "SGD", "HK$": "HKD", "NT$": "TWD", "R$": "BRL",
    "€": "EUR", "£": "GBP EGP", "¥": "JPY CNY", "\uffe5": "JPY CNY", "円": "JPY", "元": "CNY TWD",
    "₹": "INR", "Rs": "INR PKR LKR NPR", "₩": "KRW", "원": "KRW", "₽": "RUB",
    "₺": "TRY", "TL": "TRY", "₴": "UAH", "₪": "ILS", "₫": "VND", "฿": "THB", "₱": "PHP",
    "₦": "NGN", "zł": "PLN", "Kč": "CZK", "Ft": "HUF", "lei": "RON", "kr": "SEK NOK DKK ISK",
    "Fr": "CHF", "Rp": "IDR", "RM": "MYR", "R": "ZAR",
}  # fmt: skip
"""The ISO 4217 codes that each sign can stand for."""

THREE_DECIMAL_CODES = "BHD IQD JOD KWD LYD OMR TND"
OTHER_CODES = (
    "AED AMD AZN BAM BDT BGN BOB BYN CRC DOP DZD ETB GEL GHS GTQ HNL HRK JMD KES KHR KZT LBP MAD "
    "MDL MKD MMK MNT MUR NIO PAB PEN PYG QAR RSD SAR TZS UGX UZS VES XAF XOF ZMW"
)
CURRENCIES = {sign: frozenset(codes.split()) for sign, codes in CODES_BY_SIGN.items()} | {
    code: frozenset([code])
    for code in " ".join([*CODES_BY_SIGN.values(), THREE_DECIMAL_CODES, OTHER_CODES]).split()
}
PRICE = re.compile(
    r"(?P<minus>-?)(?P<before>[^\d\s.,-]{1,3})?\.?\s?(?P<amount>-?\d(?:[\d.,'\u2019\s]*\d)?)"
    r"(?:[.,]-)?\s?(?P<after>[^\d\s.,-]{1,3})?\.?"
)
PRICE_NAME = re.compile("price|cost|amount|msrp|rrp|fee|spen[dt]|total|value|pre[ic]|prix|prijs")
CENTS = re.compile(r"[.,]\d\d$")
GROUPED_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,]\d{3})+")


@dataclass(frozen=True)
class Prices:
    """The texts of a column that have a currency."""

    amounts: dict[str, str]
    """Each such text without its currency."""
    conflict: tuple[str, str] | None
    """Two texts whose currencies differ, if there are any."""


def find_prices(name: str, texts: Collection[str]) -> Prices | None:
    """Split the currency off a column's distinct texts. Return None if they are no prices."""
    amounts = {}
    example_by_codes: dict[frozenset[str], str] = {}
    is_money = bool(PRICE_NAME.search(normalise_name(name)))
    for text in texts:
        match = PRICE.fullmatch(text)
        if not match:
            continue
        signs = [sign for sign in (match["before"], match["after"]) if sign]
        if not signs or not all(sign in CURRENCIES for sign in signs):
            continue
        amounts[text] = match["minus"] + match["amount"]
        codes = frozenset.intersection(*(CURRENCIES[sign] for sign in signs))
        example_by_codes.setdefault(codes, text)
        # Letters alone prove nothing: `EUR 42` is also a shoe size, and `R15` a tyre.
        is_money = is_money or not signs[0].isalpha() or bool(CENTS.search(match["amount"]))
    if not amounts or not is_money:
        return None

    if not any(codes.intersection(THREE_DECIMAL_CODES.split()) for codes in example_by_codes):
        amounts = _without_thousands_marks(amounts)
    conflicts = (
        (example, other_example)
        for codes, example in example_by_codes.items()
        for other_codes, other_example in example_by_codes.items()
        if not codes & other_codes
    )
    return Prices(amounts, next(conflicts, None))


def _without_thousands_marks(amounts: dict[str, str]) -> dict[str, str]:
    """Read `1.200 €` as 1200 if no amount has decimals, since a price seldom has three."""
    if all(amount.isdigit() or GROUPED_THOUSANDS.fullmatch(amount) for amount in amounts.values()):
        return {text: re.sub("[.,]", "", amount) for text, amount in amounts.items()}
    return amounts
