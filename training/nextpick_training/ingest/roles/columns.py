"""Decides which column plays which role: the user, the item, the time and so on.

A column is chosen by a flag such as `--user-col`, or else by what a known export says of it, or
else by having a usual name for its role.
`column_flags` always maps a role to the column name that its flag gave.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from types import MappingProxyType

from nextpick.config.settings import Settings
from nextpick.data.attributes import normalise_name
from nextpick.errors import InputError
from nextpick_training.ingest.raw_table import RawTable, quote_value
from nextpick_training.ingest.roles.names import (
    COMMON_COLUMN_NAMES,
    ORDER_STATUS_NAMES,
    find_order_fields,
    rank_by_groups,
    rank_columns,
)

ROLES = ("user", "item", "time", "type", "value", "id", "dwell", "session", "order", "status")
REQUIRED_ROLES = ("user", "item")
MAX_LISTED_COLUMNS = 50


def column_flags_from_settings(settings: Settings) -> dict[str, str]:
    """Return the column name that the user gave for each role, where they gave one."""
    names = {role: getattr(settings, f"{role}_col") for role in ROLES}
    return {role: name for role, name in names.items() if name}


def find_event_columns(
    names: Sequence[str],
    column_flags: Mapping[str, str],
    context_indices: Collection[int] = (),
    role_columns: Mapping[str, str] = MappingProxyType({}),
) -> dict[str, list[int]]:
    """Return the indices of the likeliest columns for each role that has any."""
    named = find_named_columns(names, column_flags, role_columns)
    free_names = find_free_names(names, named, context_indices)
    # The order's column may have another role too, such as the session's.
    candidates = {
        role: named[role]
        if role in named
        else _likeliest(rank_columns(names if role == "order" else free_names, role))
        for role in ROLES
    }
    order_fields = find_order_fields(names, candidates["item"], has_types=bool(candidates["type"]))
    if "order" not in named and not rank_by_groups(names, COMMON_COLUMN_NAMES["order"][:1]):
        candidates["order"] = find_by_name(order_fields, "id") or candidates["order"]
    if candidates["order"] and not candidates["status"] and "status" not in named:
        own_names = [
            field if "." in name else name
            for name, field in zip(free_names, order_fields, strict=True)
        ]
        candidates["status"] = _find_by_common_name(own_names, ORDER_STATUS_NAMES)
    if "session" not in named:
        # A visit only stands in for some rows' users. Otherwise it would hide that the user's
        # column has not been recognised.
        other_names = find_free_names(free_names, {"user": candidates["user"]})
        has_user = bool(candidates["user"])
        candidates["session"] = _likeliest(rank_columns(other_names, "session")) if has_user else []
    # For these roles, any of several equally likely columns will do.
    for role in ("order", "session", "status"):
        candidates[role] = candidates[role][:1]
    return {role: indices for role, indices in candidates.items() if indices}


def find_named_columns(
    names: Sequence[str], column_flags: Mapping[str, str], role_columns: Mapping[str, str]
) -> dict[str, list[int]]:
    """Return the indices of the columns that flags choose, or else that a known export does.

    An export that gives a role an empty name has no column for it, whatever the usual names say.
    """
    flagged = {role: find_by_name(names, name) for role, name in column_flags.items()}
    named = {role: indices for role, indices in flagged.items() if indices}
    free_names = find_free_names(names, named)
    for role, name in role_columns.items():
        indices = find_by_name(names if role == "order" else free_names, name) if name else []
        if indices or not name:
            named.setdefault(role, indices)
    return named


def find_free_names(
    names: Sequence[str], named: Mapping[str, list[int]], context_indices: Collection[int] = ()
) -> list[str]:
    """Return the names, with a blank for each column that has a role other than the order's."""
    free_names = list(names)
    taken = [indices for role, indices in named.items() if role != "order"]
    for index in chain(context_indices, *taken):
        free_names[index] = ""
    return free_names


def find_context_columns(
    raw: RawTable, column_flags: Mapping[str, str], wanted: Sequence[str]
) -> dict[str, int]:
    """Return the index of each of the wanted context columns that a table has, by its flag."""
    by_role = find_event_columns(raw.column_names, column_flags, role_columns=raw.role_columns)
    found = {}
    for name in wanted:
        indices = find_by_name(raw.column_names, name)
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
    """Count how many of the user, item and flagged session columns are among these names."""
    roles = find_event_columns(names, column_flags).keys()
    counted_roles = set(REQUIRED_ROLES)
    if "session" in column_flags:
        counted_roles.add("session")
    return len(roles & counted_roles)


def check_column_flags(
    raw_tables: Sequence[RawTable], column_flags: Mapping[str, str], context_flags: Sequence[str]
) -> None:
    """Raise an `InputError` if a flag names a column that no table has.

    One table with that column is enough. The others may use a common name instead.
    """
    contexts = [("context", name) for name in context_flags]
    for role, name in [*column_flags.items(), *contexts]:
        if not any(find_by_name(raw.column_names, name) for raw in raw_tables):
            first = raw_tables[0]
            raise InputError(
                f"{first.source_name} has no column {name!r}. {describe_columns(first)} "
                f"Give --{role}-col one of them."
            )


def check_event_columns(raw: RawTable, candidates: Mapping[str, list[int]]) -> None:
    """Raise an `InputError` if a required role has no column, or if any role has several."""
    missing_roles = [role for role in REQUIRED_ROLES if role not in candidates]
    if "user" in missing_roles and "session" in candidates:
        missing_roles.remove("user")
    if missing_roles:
        flags = " and ".join(f"--{role}-col NAME" for role in missing_roles)
        header_advice = ", or add a header line if there is none" if raw.delimiter else ""
        message = (
            f"{raw.source_name} has no {' or '.join(missing_roles)} column that is recognised. "
            f"{describe_columns(raw)} Choose with {flags}{header_advice}."
        )
        if missing_roles == ["user"]:
            message += " If it has only visits or orders, name their column with --session-col."
        raise InputError(message)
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
    return find_by_name(names, id_name) or _find_by_common_name(names, name_groups)


def find_by_name(names: Sequence[str], wanted: str | None) -> list[int]:
    """Find the columns with exactly this name, or else those with another spelling of it."""
    if wanted is None:
        return []
    exact = [index for index, name in enumerate(names) if name == wanted]
    spelling = normalise_name(wanted)
    return exact or [index for index, name in enumerate(names) if normalise_name(name) == spelling]


def describe_columns(raw: RawTable) -> str:
    """Return the sentence that lists a table's columns in an error message."""
    listed = ", ".join(quote_value(name) for name in raw.column_names[:MAX_LISTED_COLUMNS])
    unlisted_count = len(raw.column_names) - MAX_LISTED_COLUMNS
    if unlisted_count > 0:
        return f"Its columns are {listed} and {unlisted_count:,} more."
    return f"Its columns are {listed}."


def _find_by_common_name(names: Sequence[str], name_groups: Sequence[str]) -> list[int]:
    """Find the columns that match these groups of names best."""
    return _likeliest(rank_by_groups(names, name_groups))


def _likeliest(ranked: list[list[int]]) -> list[int]:
    return ranked[0] if ranked else []


def _check_unambiguous(raw: RawTable, role: str, indices: list[int]) -> None:
    if len(indices) > 1:
        names = " and ".join(quote_value(raw.column_names[index]) for index in indices)
        raise InputError(
            f"{raw.source_name}: {names} could each be the {role} column. "
            f"Choose with --{role}-col NAME, or rename one of them."
        )
