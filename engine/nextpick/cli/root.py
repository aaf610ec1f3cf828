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

GC_THRESHOLD = 20_000
"""Imports would trigger many collections at Python's default."""

SIGNAL_EXIT_STATUS_BASE = 128
"""By the shell's convention, a process that a signal ends exits with this plus its number."""


def expand_option_groups(command: Command, uses_home: bool = True) -> Command:
    """Wrap a command so that Typer sees each field of its OptionGroup parameters as a flag.

    The wrapper collects those flags into their groups again before it calls the command.
    """
    group_types: dict[str, type[OptionGroup]] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        annotation = parameter.annotation
        if isinstance(annotation, type) and issubclass(annotation, OptionGroup):
            group_types[name] = annotation
            parameters += inspect.signature(annotation).parameters.values()
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        for name, group_type in group_types.items():
            flags = {field.name: arguments.pop(field.name) for field in fields(group_type)}
            arguments[name] = group_type(**flags)
        with ExitStack() as stack:
            token = running_command.set(stack if uses_home else None)
            stack.callback(running_command.reset, token)
            command(**arguments)

    # As keyword-only parameters, required ones may follow those that have defaults.
    keyword_parameters = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in parameters
    ]
    wrapper.__signature__ = inspect.Signature(keyword_parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


class LazyCommands(TyperGroup):
    """The program's group of commands, which imports each one only when it is needed."""

    def list_commands(self, ctx: Any) -> list[str]:
        return sorted(COMMANDS.names)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS.names:
            return None
        loaded = COMMANDS[cmd_name].load()
        if isinstance(loaded, Typer):
            return get_command(loaded)
        command = expand_option_groups(loaded, uses_home=cmd_name not in COMMANDS_WITHOUT_HOME)
        single_command_app = Typer(add_completion=False)
        single_command_app.command(cmd_name)(command)
        return get_command(single_command_app)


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
    """Run the program, and turn expected errors into a message and an exit status."""
    gc.set_threshold(GC_THRESHOLD)
    # Exiting by an exception lets an unfinished run stop its stage and remove its folder.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(SIGNAL_EXIT_STATUS_BASE + number))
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
    finally:
        gc.freeze()  # The process is ending, and need not look through all its objects first.
