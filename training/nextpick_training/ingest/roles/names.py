"""The usual names of each role's column, and how a table's names are matched with them.

A group is one string of equally likely names, separated by spaces. Each name is a regular
expression for a whole normalised name. A role's likeliest group comes first.
"""

import re
from collections.abc import Sequence
from functools import cache

from nextpick.data.attributes import normalise_name
from nextpick.data.user_list import USER_COLUMN_NAMES

VISITOR_NAMES = (
    "userpseudoid anonymousid anonid domainuserid (full)?visitorid visitor cookie(id)? guestid"
)
_ACTION = (
    "(event|order|purchase|transaction|invoice|sale|view|click|play|visit|rat(e|ing)|review|"
    "interaction|action|activity|feedback|watch|listen|place)(e?d)?"
)

COMMON_COLUMN_NAMES = {
    "user": USER_COLUMN_NAMES,
    "item": (
        "items?id products?id movieid iid",
        "sku skuid stockcode asin isbn itemcode productcode articleid bookid trackid songid "
        "videoid contentid gameid listingid",
        "item product movie article book track song video",
    ),
    "time": (
        "timestamp ts datetime eventtime eventtimestamp occurredat unixtime unixtimestamp epoch "
        "timestampms timestamputc derivedtstamp tstamp",
        "time date eventdate invoicedate orderdate ordertime purchasedate purchasetime purchasedat "
        "transactiondate transactiontime",
        "createdat created when day",
    ),
    "type": (
        "eventtype actiontype interactiontype behaviortype behaviourtype",
        "event eventname action interaction behavior behaviour",
        "(feedback|activity|engagement|reaction)(type|kind) eventkind actionname",
        "type",
    ),
    "value": ("value eventvalue", "rating stars", "quantity qty", "amount"),
    "dwell": ("dwell dwelltime dwellseconds",),
    "session": (VISITOR_NAMES, "clientid deviceid", "sessionid visitid"),
    "order": (
        "orderid orderno ordernumber",
        "invoiceno invoiceid invoicenumber invoice",
        "basketid transactionid receiptid receiptno receiptnumber",
    ),
    "status": ("order(status|state)", "(financial|payment|invoice|transaction)status"),
}

LAST_RESORT_NAMES = {
    "user": (
        "(customer|user|buyer)email",
        "(billing)?email(address)?",
        "distinctid",
        VISITOR_NAMES,
    ),
    "item": ("(line)?(item|product|variant)sku",),
    "time": (
        f"{_ACTION}(timestamp|tstamp|datetime|time|ts|at)(utc|gmt|ms)?",
        "collectortstamp originaltimestamp (date|time)created(utc|gmt) createdat(utc|gmt)",
        "(date|time)created",
        f"{_ACTION}(date|on)(utc|gmt)? createdon created(date|time) dvcecreatedtstamp",
        "(server|client|local|log|utc)(timestamp|tstamp) receivedat",
    ),
    "value": (
        "(user|customer|my|book|movie|film|anime|game|song|recipe|review|star|overall)rating "
        "rating(value|score) reviewscore",
        "(line|lineitem|item|product|order|ordered)(quantity|qty) (quantity|qty)(ordered|sold)",
    ),
}
"""The groups that are tried only if no column, however deeply nested, has a common name."""

ORDER_STATUS_NAMES = ("status",)
"""These name an order's status only in a table that has an order column."""

NESTED_LINE_PATTERN = re.compile(
    r"(?P<order>.*\.)?((?P<lines>line_?items|order_?(items|lines))|items|products)\.[^.]+",
    re.IGNORECASE,
)
"""Matches a column that came from a list of an order's lines, such as `orders.line_items.sku`."""

ROLES_OF_THE_EVENT = ("time", "type", "value", "dwell", "status")
"""The roles that describe the event itself, so that `device.type` cannot have one."""

DESCRIBED_OBJECT_PATTERN = re.compile(
    "(context|device|browser|os|app|geo|page|campaign|trait|user|customer|product|item|lineitem|"
    "variant|category|discount|tax|shipping|fulfillment|refund|.*address|userpropertie|userltv)s?"
)
UNMISTAKABLE_NAMES = ("quantity", "qty", "timestamp")
"""These describe the event even inside such an object, as in `items.quantity`."""


def rank_columns(names: Sequence[str], role: str) -> list[list[int]]:
    """Return the indices of the columns with a usual name for a role, in groups of equal rank."""
    if role in ROLES_OF_THE_EVENT:
        names = ["" if _describes_another_object(name) else name for name in names]
    return [
        *rank_by_groups(names, COMMON_COLUMN_NAMES.get(role, ())),
        *rank_by_groups(names, LAST_RESORT_NAMES.get(role, ())),
    ]


def rank_by_groups(names: Sequence[str], name_groups: Sequence[str]) -> list[list[int]]:
    """Return the indices of the columns that match these groups, in groups of equal rank.

    A dotted name also matches without its first parts. The fewer parts it must lose, the higher it
    ranks, so `sku` comes before `properties.product_id`.
    """
    indices_by_rank: dict[tuple[int, int], list[int]] = {}
    for index, name in enumerate(names):
        ranks = [
            (depth, group_number)
            for depth, ending in enumerate(_normalised_endings(name))
            for group_number, group in enumerate(name_groups)
            if _group_pattern(group).fullmatch(ending)
        ]
        if ranks:
            indices_by_rank.setdefault(min(ranks), []).append(index)
    return [indices_by_rank[rank] for rank in sorted(indices_by_rank)]


def find_order_fields(names: Sequence[str], item_indices: list[int], has_types: bool) -> list[str]:
    """Return each column's key in the order whose lines hold the item, or else a blank.

    An event may have a list called `items` too, so that is an order's only beside a status.
    """
    line = NESTED_LINE_PATTERN.fullmatch(names[item_indices[0]]) if item_indices else None
    if line is not None:
        prefix = line["order"] or ""
        keys = [name.removeprefix(prefix) if name.startswith(prefix) else "" for name in names]
        if line["lines"] or ("status" in keys and not has_types):
            return ["" if "." in key else key for key in keys]
    return [""] * len(names)


def _normalised_endings(name: str) -> list[str]:
    """Return a dotted name and each shorter ending of it, except an `id` of just anything."""
    parts = name.split(".")
    whole, *shorter = (normalise_name("".join(parts[start:])) for start in range(len(parts)))
    return [whole, *(ending for ending in shorter if ending != "id")]


def _describes_another_object(name: str) -> bool:
    *parents, last = map(normalise_name, name.split("."))
    return last not in UNMISTAKABLE_NAMES and any(map(DESCRIBED_OBJECT_PATTERN.fullmatch, parents))


@cache
def _group_pattern(group: str) -> re.Pattern[str]:
    return re.compile("|".join(group.split()))
