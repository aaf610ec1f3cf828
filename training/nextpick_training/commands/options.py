"""The flags that `inspect`, `train` and `evaluate` share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from nextpick.cli.options import DatabaseOptions, OptionGroup

EventFiles = Annotated[
    list[Path] | None,
    Argument(help="Event files, or a MovieLens folder.", show_default="the rows of --events-query"),
]


def _input_flag(metavar: str, help_text: str) -> Any:
    return Option(metavar=metavar, help=help_text, rich_help_panel="Input")


@dataclass(frozen=True)
class InputOptions(DatabaseOptions):
    """The flags that name the attribute files or a database, and that say how to read the input."""

    items: Annotated[Path | None, _input_flag("FILE", "Item attributes.")] = None
    users: Annotated[Path | None, _input_flag("FILE", "User attributes.")] = None
    item_id_col: Annotated[str | None, _input_flag("NAME", "The items file's ID column.")] = None
    user_id_col: Annotated[str | None, _input_flag("NAME", "The users file's ID column.")] = None
    personal_col: Annotated[
        list[str] | None, _input_flag("NAME", "A personal column of the users to keep. Repeatable.")
    ] = None
    user_col: Annotated[str | None, _input_flag("NAME", "The column of user IDs.")] = None
    item_col: Annotated[str | None, _input_flag("NAME", "The column of item IDs.")] = None
    time_col: Annotated[str | None, _input_flag("NAME", "The column of times.")] = None
    type_col: Annotated[str | None, _input_flag("NAME", "The column of event types.")] = None
    value_col: Annotated[str | None, _input_flag("NAME", "The column of ratings or amounts.")] = (
        None
    )
    id_col: Annotated[str | None, _input_flag("NAME", "The column of event IDs.")] = None
    dwell_col: Annotated[str | None, _input_flag("NAME", "The column of seconds spent.")] = None
    session_col: Annotated[
        str | None, _input_flag("NAME", "A visit or order, which stands in for a missing user.")
    ] = None
    order_col: Annotated[str | None, _input_flag("NAME", "The column of order IDs.")] = None
    status_col: Annotated[str | None, _input_flag("NAME", "The column of order statuses.")] = None
    context_col: Annotated[
        list[str] | None, _input_flag("NAME", "A column such as country or device. Repeatable.")
    ] = None
    encoding: Annotated[str | None, _input_flag("NAME", "The files' encoding, if not UTF-8.")] = (
        None
    )
    time_format: Annotated[
        str | None, _input_flag("FORMAT", "How times are written (strftime).")
    ] = None


@dataclass(frozen=True)
class BudgetOptions(OptionGroup):
    """The flags that limit how long training runs, and that seed it."""

    minutes: Annotated[
        float | None, Option(help="Time for the whole run.", show_default="suits the data")
    ] = None
    steps: Annotated[
        int | None, Option(help="Steps for each model instead of a time, for a repeatable run.")
    ] = None
    seed: Annotated[int | None, Option(help="Seeds every random choice.", show_default="0")] = None
