"""The IDs of visitors, who are known only by a random ID that their browser keeps.

Whoever knows a visitor's ID can act as that visitor, so no account may have such an ID.
"""

import re

VISITOR_PREFIX = "nextpick-visitor:"
VISITOR_ID_PATTERN = re.compile(f"{VISITOR_PREFIX}[0-9a-f]{{32}}")


def is_visitor(user: str) -> bool:
    """Say whether an ID lies in the visitors' namespace."""
    return user.startswith(VISITOR_PREFIX)


def check_account_id(user: str) -> str:
    """Return an account's ID unchanged, or raise ValueError if it is a visitor's."""
    if is_visitor(user):
        raise ValueError(f"an account's ID cannot start with {VISITOR_PREFIX}")
    return user
