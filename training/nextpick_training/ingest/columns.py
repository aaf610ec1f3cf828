"""Decides which column plays which role: the user, the item, the time and so on.

A column is chosen by a flag such as `--user-col`, or else by having a common name for its role.
`column_flags` always maps a role to the column name that its flag gave.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import chain

from nextpick.config.settings import Settings
from nextpick.data.attributes import normalise_name
from nextpick.data.user_list import USER_COLUMN_NAMES
from nextpick.errors import InputError
from nextpick_training.ingest.raw_table import RawTable, quote_value

ROLES = ("user", "item", "time", "type", "value", "id", "dwell", "session", "order")
REQUIRED_ROLES = ("user", "item")
MAX_LISTED_COLUMNS = 50

COMMON_COLUMN_NAMES = {
    "user": USER_COLUMN_NAMES,
    "item": (
        "itemid productid movieid iid",
        "sku skuid stockcode asin isbn itemcode productcode articleid bookid trackid songid "
        "videoid contentid gameid listingid",
        "item product movie article book track song video",
    ),
    "time": (
        "timestamp ts datetime eventtime eventtimestamp occurredat unixtime unixtimestamp epoch "
        "timestampms timestamputc",
        "time date eventdate invoicedate orderdate ordertime purchasedate purchasetime purchasedat "
        "transactiondate transactiontime",
        "createdat created when day",
    ),
    "type": (
        "eventtype actiontype interactiontype behaviortype behaviourtype",
        "event eventname action interaction behavior behaviour",
        "type",
    ),
    "value": ("value eventvalue", "rating stars", "quantity qty", "amount"),
    "dwell": ("dwell dwelltime dwellseconds",),
    "order": (
        "orderid orderno ordernumber",
        "invoiceno invoiceid invoicenumber invoice",
        "basketid transactionid receiptid receiptno receiptnumber",
    ),
}
"""For each role, groups of equally likely names, the likeliest group first.

A group is one string of normalised names, separated by spaces.
"""


def column_flags_from_settings(settings: Settings) -> dict[str, str]:
    """Return the column name that the user gave for each role, where they gave one."""
    names = {role: getattr(settings, f"{role}_col") for role in ROLES}
    return {role: name for role, name in names.items() if name}


def find_event_columns(
    names: Sequence[str], column_flags: Mapping[str, str], context_indices: Collection[int] = ()
) -> dict[str, list[int]]:
    """Return the indices of the likeliest columns for each role that has any."""
    flagged = {role: _find_by_name(names, name) for role, name in column_flags.items()}
    # The order's column may have another role too, such as the session's. Any of several equally
    # likely ones groups the lines of an order, so the first is taken.
    order = flagged.pop("order", []) or _find_by_common_name(names, COMMON_COLUMN_NAMES["order"])

    # A column that a flag has chosen cannot take another role by its name.
    free_names = list(names)
    for index in chain(context_indices, *flagged.values()):
        free_names[index] = ""
    flagged["order"] = order[:1]

    candidates = {}
    for role in ROLES:
        name_groups = COMMON_COLUMN_NAMES.get(role, ())
        indices = flagged.get(role) or _find_by_common_name(free_names, name_groups)
        if indices:
            candidates[role] = indices
    return candidates


def find_context_columns(
    raw: RawTable, column_flags: Mapping[str, str], wanted: Sequence[str]
) -> dict[str, int]:
    """Return the index of each of the wanted context columns that a table has, by its flag."""
    by_role = find_event_columns(raw.column_names, column_flags)
    found = {}
    for name in wanted:
        indices = _find_by_name(raw.column_names, name)
        if not indices:
            continue
        _check_unambiguous(raw, "context", indices)
        for role in REQUIRED_ROLES:
            if indices == by_role.get(role):
                raise InputError(
                    f"{raw.source_name}: {quote_value(name)} is the {role} column, so it cannot be "
                    "a context. Give --context-col a column such as the country or the device."
                )
        found[name] = indices[0]
    return found


def score_event_header(column_flags: Mapping[str, str], names: list[str]) -> int:
    """Count how many of the user, item and session columns are among these names."""
    roles = find_event_columns(names, column_flags).keys()
    return len(roles & {*REQUIRED_ROLES, "session"})


def check_column_flags(
    raw_tables: Sequence[RawTable], column_flags: Mapping[str, str], context_flags: Sequence[str]
) -> None:
    """Raise an `InputError` if a flag names a column that no table has.

    One table with that column is enough. The others may use a common name instead.
    """
    contexts = [("context", name) for name in context_flags]
    for role, name in [*column_flags.items(), *contexts]:
        if not any(_find_by_name(raw.column_names, name) for raw in raw_tables):
            first = raw_tables[0]
            raise InputError(
                f"{first.source_name} has no column {name!r}. {_describe_columns(first)} "
                f"Give --{role}-col one of them."
            )


def check_event_columns(raw: RawTable, candidates: Mapping[str, list[int]]) -> None:
    """Raise an `InputError` if a required role has no column, or if any role has several."""
    missing_roles = [role for role in REQUIRED_ROLES if role not in candidates]
    if "user" in missing_roles and "session" in candidates:
        missing_roles.remove("user")
    if missing_roles:
        flags = " and ".join(f"--{role}-col NAME" for role in missing_roles)
        raise InputError(
            f"{raw.source_name} has no {' or '.join(missing_roles)} column that is recognised. "
            f"{_describe_columns(raw)} Choose with {flags}, or add a header line if there is none."
        )
    if candidates.get("user") == candidates["item"]:
        raise InputError("--user-col and --item-col name the same column. Change one of them.")
    for role, indices in candidates.items():
        _check_unambiguous(raw, role, indices)


def find_id_columns(role: str, id_name: str | None, names: Sequence[str]) -> list[int]:
    """Return the indices of the likeliest ID columns of an items or users table.

    `id_name`, the events' name for these IDs, is preferred to the common names.
    """
    likeliest_group, *other_groups = COMMON_COLUMN_NAMES[role]
    name_groups = [likeliest_group, "id", *other_groups]
    return _find_by_name(names, id_name) or _find_by_common_name(names, name_groups)


def _find_by_name(names: Sequence[str], wanted: str | None) -> list[int]:
    """Find the columns with exactly this name, or else those with another spelling of it."""
    if wanted is None:
        return []
    exact = [index for index, name in enumerate(names) if name == wanted]
    return exact or _find_by_normalised_name(names, [normalise_name(wanted)])


def _find_by_common_name(names: Sequence[str], name_groups: Sequence[str]) -> list[int]:
    """Find the columns that match the first group that any column matches."""
    for group in name_groups:
        indices = _find_by_normalised_name(names, group.split())
        if indices:
            return indices
    return []


def _find_by_normalised_name(names: Sequence[str], wanted: Collection[str]) -> list[int]:
    return [index for index, name in enumerate(names) if normalise_name(name) in wanted]


def _check_unambiguous(raw: RawTable, role: str, indices: list[int]) -> None:
    if len(indices) > 1:
        names = " and ".join(quote_value(raw.column_names[index]) for index in indices)
        raise InputError(
            f"{raw.source_name}: {names} could each be the {role} column. "
            f"Choose with --{role}-col NAME, or rename one of them."
        )


def _describe_columns(raw: RawTable) -> str:
    listed = ", ".join(quote_value(name) for name in raw.column_names[:MAX_LISTED_COLUMNS])
    unlisted_count = len(raw.column_names) - MAX_LISTED_COLUMNS
    if unlisted_count > 0:
        return f"Its columns are {listed} and {unlisted_count:,} more."
    return f"Its columns are {listed}."
