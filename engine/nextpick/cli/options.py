"""Flags that several commands share."""

from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any

import orjson
from typer import Option, echo

from nextpick.config.settings import Settings
from nextpick.settings_loader import load_settings
from nextpick.storage.permissions import keep_command_files_private

running_command = ContextVar[ExitStack | None]("running_command", default=None)
"""The exit stack that closes when the command ends, or None if the command uses no home."""


TextModelFlag = Annotated[
    str | None,
    Option(
        metavar="NAME_OR_FOLDER",
        help="Embed titles and descriptions with this ONNX sentence encoder, or with `none`.",
    ),
]


@dataclass(frozen=True)
class OptionGroup:
    """The base of a group of flags. A command's parameter of such a type gives a flag per field."""


def _database_flag(metavar: str, help_text: str) -> Any:
    return Option(metavar=metavar, help=help_text, rich_help_panel="Database")


@dataclass(frozen=True)
class DatabaseOptions(OptionGroup):
    """The flags that read the input from a database."""

    database: Annotated[
        str | None, _database_flag("URL", "Read from postgresql://, mysql:// or sqlite:///")
    ] = field(default=None, repr=False)
    events_query: Annotated[str | None, _database_flag("SQL", "Selects the events.")] = None
    items_query: Annotated[str | None, _database_flag("SQL", "Selects item attributes.")] = None
    users_query: Annotated[str | None, _database_flag("SQL", "Selects user attributes.")] = None


@dataclass(frozen=True)
class CommonOptions(OptionGroup):
    """The flags that every command takes: where its data and settings are, and how it prints."""

    home: Annotated[
        Path | None,
        Option(metavar="DIR", help="Holds models and live events.", show_default="nextpick-home"),
    ] = None
    config: Annotated[
        Path | None, Option(metavar="FILE", envvar="NEXTPICK_CONFIG", help="Settings in TOML.")
    ] = None
    store: Annotated[
        str | None,
        Option(metavar="URL", help="Keep live events at sqlite:///, redis:// or redis+cluster://"),
    ] = None
    registry: Annotated[
        str | None, Option(metavar="URL", help="Keep model versions in a folder, or at s3://...")
    ] = None
    json: Annotated[bool, Option("--json", help="Print one JSON document.")] = False

    def settings(self, *groups: OptionGroup, **flags: Any) -> Settings:
        """Load the settings from the config file, the environment and the given flags.

        It also keeps the files that the running command creates in the home private.
        """
        for group in groups:
            flags |= asdict(group)
        locations = {"home": self.home, "store": self.store, "registry": self.registry}
        settings = load_settings(self.config, **locations, **flags)
        exit_stack = running_command.get()
        if exit_stack is not None:
            exit_stack.enter_context(keep_command_files_private(settings))
        return settings

    def print_result(self, document: dict[str, Any], text: str, one_line: bool = False) -> None:
        """Print a command's result: `document` with --json, and otherwise `text`."""
        if self.json:
            indentation = None if one_line else orjson.OPT_INDENT_2
            echo(orjson.dumps(document, option=indentation))
        else:
            echo(text)
