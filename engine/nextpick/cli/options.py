"""Flags that several commands share."""

from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

import orjson
from typer import Option, echo

from nextpick.config.settings import Settings, load_settings
from nextpick.storage.permissions import keep_command_files_private

running_command = ContextVar[ExitStack | None]("running_command", default=None)
"""Is closed when the command ends. It is None for a command that does not use the home."""


@dataclass(frozen=True)
class OptionGroup:
    """A command's parameter of such a type appears on the command line as its fields."""


@dataclass(frozen=True)
class CommonOptions(OptionGroup):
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
        for group in groups:
            flags |= asdict(group)
        places = {"home": self.home, "store": self.store, "registry": self.registry}
        settings = load_settings(self.config, **places, **flags)
        if (command := running_command.get()) is not None:
            command.enter_context(keep_command_files_private(settings))
        return settings

    def print_result(self, document: dict[str, Any], text: str, one_line: bool = False) -> None:
        """Print a command's result, for a program or for a person."""
        layout = None if one_line else orjson.OPT_INDENT_2
        echo(orjson.dumps(document, option=layout) if self.json else text)
