"""The flags that hold a mailing to a file of users."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

from nextpick.cli.options import OptionGroup
from nextpick.config.settings import Settings
from nextpick.data.user_list import read_user_list
from nextpick.errors import InputError
from nextpick.runtime.recipients import list_recipients
from nextpick.runtime.runtime import Runtime
from nextpick.util.console import warn

MAX_EXAMPLES = 3
SPELLING_HINT = "IDs are compared as text, so 007, 7 and 7.0 are three users."


@dataclass(frozen=True)
class UserFileOptions(OptionGroup):
    """The flags that name a file of users, and that say how to read it. They are not settings."""

    users: Annotated[
        Path | None,
        Option(metavar="FILE", help="Only these users: an ID on each line, or a CSV file."),
    ] = None
    user_col: Annotated[
        str | None,
        Option(
            "--user-col", "--user-id-col", metavar="NAME", help="The column of user IDs in --users."
        ),
    ] = None
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="The encoding of --users, if not UTF-8.")
    ] = None

    def read(self, settings: Settings, out: Path | None) -> list[str] | None:
        """Return the file's IDs, or None if no file is named. `out` must be another file."""
        if self.users is None:
            if self.user_col or self.encoding:
                raise InputError("--user-col and --encoding describe a file. Name it with --users.")
            return None
        usual_column = settings.user_id_col or settings.user_col
        listed_users = read_user_list(self.users, self.user_col, usual_column, self.encoding)
        if out is not None and out.exists() and out.samefile(self.users):
            raise InputError(f"--out would overwrite {self.users}. Give it another name.")
        return listed_users

    def select_recipients(self, runtime: Runtime, listed_users: list[str] | None) -> list[str]:
        """Return the listed users who may be in a mailing, or all who may, and warn of the rest."""
        recipients = list_recipients(runtime, among=listed_users)
        if listed_users is None or len(recipients) == len(listed_users):
            return recipients
        kept = set(recipients)
        left_out = [user for user in listed_users if user not in kept]
        examples = ", ".join(repr(user[:80]) for user in left_out[:MAX_EXAMPLES])
        if not recipients:
            raise InputError(
                f"None of the IDs in {self.users} is a known user. They begin with {examples}. "
                f"{SPELLING_HINT} If the IDs are in another column, name it with --user-col."
            )
        warn(
            f"{len(left_out):,} of the {len(listed_users):,} IDs in {self.users} are left out, "
            f"such as {examples}. They are unknown, erased, guests, or visitors who were merged "
            f"into an account. {SPELLING_HINT}"
        )
        return recipients
