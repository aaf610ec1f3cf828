"""Converts a product feed in RSS or Atom, such as Google Merchant's, to JSON Lines."""

import codecs
import io
import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any, NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from nextpick.errors import InputError
from nextpick_training.ingest.nested.limits import MAX_DEPTH
from nextpick_training.ingest.raw_table import quote_value

XML_OPENING = re.compile(rb"[\xef\xbb\xbf\xfe\xff]*\s*<(?:\?xml|!|[A-Za-z][^<>]*>\s*<)")
XML_PADDING = re.compile(rb"(?:%b)?\s*" % codecs.BOM_UTF8)
PRODUCT_TAG_BY_ROOT = {"rss": "item", "RDF": "item", "feed": "entry"}
FEED_HINT = (
    "The only XML that is read is a product feed in RSS or Atom, such as Google Merchant's. "
    "Export other data as CSV or JSON Lines."
)


def is_xml(start: bytes) -> bool:
    """Tell whether a file that starts with these bytes is XML, in UTF-16 too."""
    return bool(XML_OPENING.match(start.replace(b"\0", b"")))


def convert_feed(source_name: str, stream: io.BufferedReader, staged: Path) -> None:
    """Write a line for each product. A tag that repeats in any product is a list in all of them."""
    products = _FeedParser(source_name).parse(stream)
    if not products:
        raise InputError(f"{source_name} has no <item> or <entry> with fields. {FEED_HINT}")
    repeated = {
        name for product in products for name, value in product.items() if isinstance(value, list)
    }
    with staged.open("w", encoding="utf-8") as file:
        for product in products:
            for name in repeated & product.keys():
                if not isinstance(product[name], list):
                    product[name] = [product[name]]
            print(json.dumps(product, ensure_ascii=False), file=file)


class _FeedParser:
    """Collects a feed's products. It refuses entity declarations, and so expands none."""

    def __init__(self, source_name: str) -> None:
        self._source_name = source_name
        self._builder = TreeBuilder()
        self._depth = 0
        self._product_tag = ""
        self._products: list[dict[str, Any]] = []

    def parse(self, stream: io.BufferedReader) -> list[dict[str, Any]]:
        parser = expat.ParserCreate()
        parser.buffer_text = True
        # Default attributes multiply as entities do.
        parser.EntityDeclHandler = parser.AttlistDeclHandler = self._refuse_declaration
        parser.StartElementHandler = self._start
        parser.EndElementHandler = self._end
        parser.CharacterDataHandler = self._builder.data
        # Shop plugins often print a blank line before the XML declaration, which XML forbids.
        if padding := XML_PADDING.match(stream.peek()):
            stream.read(padding.end())
        try:
            while chunk := stream.read(2**22):
                parser.Parse(chunk, False)
            parser.Parse(b"", True)
        except (expat.ExpatError, LookupError, ValueError) as error:
            raise InputError(
                f"{self._source_name} is not well-formed XML: {error}. Export it again as UTF-8."
            ) from error
        return self._products

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if self._depth == 0:
            if _local_name(tag) not in PRODUCT_TAG_BY_ROOT:
                raise InputError(
                    f"{self._source_name} is XML that starts with {quote_value(f'<{tag}>')}. "
                    f"{FEED_HINT}"
                )
            self._product_tag = PRODUCT_TAG_BY_ROOT[_local_name(tag)]
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise InputError(
                f"{self._source_name} is nested over {MAX_DEPTH} levels deep. {FEED_HINT}"
            )
        self._builder.start(tag, attributes)

    def _end(self, tag: str) -> None:
        element = self._builder.end(tag)
        self._depth -= 1
        # RSS has its items in a channel, and Atom has its entries directly in the root.
        if self._depth in (1, 2) and _local_name(tag) == self._product_tag:
            if fields := _read_fields(element):
                self._products.append(fields)
            element.clear()

    def _refuse_declaration(self, *_: object) -> NoReturn:
        raise InputError(
            f"{self._source_name} declares XML entities or attributes, which can expand without "
            "limit. Remove its <!DOCTYPE>."
        )


def _read_fields(element: Element) -> dict[str, Any]:
    """Return the children's values by their names. `g:id` is `id`, and outranks Atom's own `id`."""
    values_by_tag = defaultdict(list)
    for child in element:
        if value := _read_value(child):
            values_by_tag[child.tag].append(value)
    fields = {}
    for tag, values in values_by_tag.items():
        name = _local_name(tag)
        if name not in fields or tag.startswith("g:"):
            fields[name] = values if len(values) > 1 else values[0]
    return fields


def _read_value(element: Element) -> str | dict[str, Any]:
    """Return an element's fields, or else its text without any markup, or a link's address."""
    own_text = (element.text or "") + "".join(child.tail or "" for child in element)
    is_prose = _local_name(element.tag) in ("description", "summary", "content", "title")
    if len(element) and not own_text.strip() and not is_prose:
        return _read_fields(element)
    return "".join(element.itertext()).strip() or element.get("href", "")


def _local_name(tag: str) -> str:
    return tag.rpartition(":")[2]
