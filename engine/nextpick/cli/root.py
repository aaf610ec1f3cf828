"""The `nextpick` program. Commands come from entry points and are imported only when called."""

import functools
import gc
import inspect
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import fields
from importlib.metadata import entry_points, version
from typing import Annotated, Any

from typer import Exit, Option, Typer, echo
from typer.core import TyperGroup
from typer.main import get_command

from nextpick.cli.options import OptionGroup, running_command
from nextpick.errors import NextpickError
from nextpick.util.console import stderr
from nextpick.util.temporary import remove_abandoned

Command = Callable[..., None]
COMMANDS = entry_points(group="nextpick.commands")
COMMANDS_WITHOUT_HOME = ("evaluate", "inspect")
"""These commands write only temporary folders, and the files that the user asks for."""


def expand_option_groups(command: Command, uses_home: bool = True) -> Command:
    """Show Typer the fields of each OptionGroup parameter, and hand the command the groups."""
    groups: dict[str, type[OptionGroup]] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        kind = parameter.annotation
        if isinstance(kind, type) and issubclass(kind, OptionGroup):
            groups[name] = kind
            parameters += inspect.signature(kind).parameters.values()
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def spread(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})
        with ExitStack() as stack:
            stack.callback(running_command.reset, running_command.set(stack if uses_home else None))
            command(**given)

    by_keyword = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in parameters]
    spread.__signature__ = inspect.Signature(by_keyword)  # type: ignore[attr-defined]
    spread.__annotations__ = {each.name: each.annotation for each in parameters}
    return spread


class LazyCommands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return sorted(COMMANDS.names)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS.names:
            return None
        loaded = COMMANDS[cmd_name].load()
        if isinstance(loaded, Typer):
            return get_command(loaded)
        single = Typer(add_completion=False)
        single.command(cmd_name)(
            expand_option_groups(loaded, uses_home=cmd_name not in COMMANDS_WITHOUT_HOME)
        )
        return get_command(single)


def _print_version(asked: bool) -> None:
    if asked:
        echo(version("nextpick"))
        raise Exit


app = Typer(
    cls=LazyCommands, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
)


@app.callback()
def nextpick(
    _: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Train recommendation models on an event log, and serve them over HTTP."""


def main() -> None:
    # Imports, and a worker's waiting requests, would set off the default again and again.
    gc.set_threshold(20_000)
    # Exiting by an exception lets an unfinished run stop its stage and remove its folder.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    remove_abandoned()
    try:
        app(prog_name="nextpick")
    except NextpickError as error:
        stderr.print(f"Error: {error}", style="red")
        sys.exit(error.exit_status)
    except OSError as error:
        stderr.print(
            f"Error: {error}. Check the path, its permissions and free space.", style="red"
        )
        sys.exit(1)
