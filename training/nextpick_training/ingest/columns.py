"""Which column plays which role."""

from collections.abc import Collection, Mapping, Sequence

from nextpick.config.settings import Settings
from nextpick.data.attributes import normalise_name
from nextpick.errors import InputError
from nextpick_training.ingest.raw_table import RawTable, quote_value

ROLES = ("user", "item", "time", "type", "value", "id", "dwell", "session")
REQUIRED_ROLES = ("user", "item")
MAX_LISTED_COLUMNS = 50

COMMON_COLUMN_NAMES = {
    "user": (
        "userid customerid uid",
        "user customer memberid buyerid shopperid reviewerid custid customerno customernumber",
        "visitorid clientid accountid personid profileid",
        "username visitor client member buyer shopper",
    ),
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
}
"""For each role, groups of equally likely names, the likeliest first."""


def column_names_from_settings(settings: Settings) -> dict[str, str]:
    return {role: name for role in ROLES if (name := getattr(settings, f"{role}_col"))}


def find_columns_named(names: Sequence[str], wanted: str | None) -> list[int]:
    """The places of the columns with exactly this name, or else with another spelling of it."""
    if wanted is None:
        return []
    exact = [place for place, name in enumerate(names) if name == wanted]
    return exact or _among(names, [normalise_name(wanted)])


def _among(names: Sequence[str], spellings: Collection[str]) -> list[int]:
    return [place for place, name in enumerate(names) if normalise_name(name) in spellings]


def _usual(names: Sequence[str], groups: Sequence[str]) -> list[int]:
    return next(filter(None, (_among(names, group.split()) for group in groups)), [])


def find_event_columns(names: Sequence[str], flags: Mapping[str, str]) -> dict[str, list[int]]:
    """The likeliest columns for each role that has any."""
    chosen = {role: find_columns_named(names, name) for role, name in flags.items()}
    taken = {place for places in chosen.values() for place in places}
    free = ["" if place in taken else name for place, name in enumerate(names)]
    found = {
        role: chosen.get(role) or _usual(free, COMMON_COLUMN_NAMES.get(role, ())) for role in ROLES
    }
    return {role: places for role, places in found.items() if places}


def score_event_header(flags: Mapping[str, str], names: list[str]) -> int:
    return len(find_event_columns(names, flags).keys() & {*REQUIRED_ROLES, "session"})


def check_column_flags(sources: Sequence[RawTable], flags: Mapping[str, str]) -> None:
    """A flag must fit some file. The other files may use a usual name instead."""
    for role, name in flags.items():
        if not any(find_columns_named(source.names, name) for source in sources):
            raise InputError(
                f"{sources[0].path} has no column {name!r}. {_found(sources[0])} "
                f"Give --{role}-col one of them."
            )


def check_event_columns(source: RawTable, candidates: Mapping[str, list[int]]) -> None:
    absent = [role for role in REQUIRED_ROLES if role not in candidates]
    if "user" in absent and "session" in candidates:
        absent.remove("user")
    if absent:
        flags = " and ".join(f"--{role}-col NAME" for role in absent)
        raise InputError(
            f"{source.path} has no {' or '.join(absent)} column that is recognised. "
            f"{_found(source)} Choose with {flags}, or add a header line if there is none."
        )
    if candidates.get("user") == candidates["item"]:
        raise InputError("--user-col and --item-col name the same column. Change one of them.")
    for role, places in candidates.items():
        _check_single(source, role, places)


def find_id_columns(role: str, preferred: str | None, names: Sequence[str]) -> list[int]:
    """Where an items or users file has its IDs: first of all, under the events' name for them."""
    likeliest, *others = COMMON_COLUMN_NAMES[role]
    return find_columns_named(names, preferred) or _usual(names, [likeliest, "id", *others])


def choose_id_column(source: RawTable, role: str, preferred: str | None) -> int:
    places = find_id_columns(role, preferred, source.names)
    if not places:
        raise InputError(
            f"{source.path} has no {role} ID column that is recognised. {_found(source)} "
            f"Call it 'id', or give it the same name as in the events (--{role}-col)."
        )
    _check_single(source, role, places)
    return places[0]


def _check_single(source: RawTable, role: str, places: list[int]) -> None:
    if len(places) > 1:
        names = " and ".join(quote_value(source.names[place]) for place in places)
        raise InputError(
            f"{source.path}: {names} could each be the {role} column. "
            f"Choose with --{role}-col NAME, or rename one of them."
        )


def _found(source: RawTable) -> str:
    unlisted = len(source.names) - MAX_LISTED_COLUMNS
    rest = f" and {unlisted:,} more" if unlisted > 0 else ""
    return (
        f"Its columns are {', '.join(map(quote_value, source.names[:MAX_LISTED_COLUMNS]))}{rest}."
    )
