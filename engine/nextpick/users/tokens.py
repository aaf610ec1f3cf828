"""The tokens with which a site's backend lets a web page act as a signed-in user."""

import time
from collections.abc import Sequence

import jwt
from pydantic import TypeAdapter, ValidationError

from nextpick.config.auth import SigningKey
from nextpick.errors import InputError, validation_message
from nextpick.schemas.records import AccountId

ALGORITHM = "HS256"
DEFAULT_TOKEN_SECONDS = 3600
MAX_TOKEN_SECONDS = 24 * 3600
CLOCK_SKEW_SECONDS = 60
"""A backend whose clock is this far ahead can still make a token of the longest life."""

_ACCOUNT_ID = TypeAdapter[str](AccountId)
_SIGNING_KEY = TypeAdapter[str](SigningKey)


def make_token(user: str | int, signing_key: str, seconds: float = DEFAULT_TOKEN_SECONDS) -> str:
    """Sign a token that names an account and expires after this many seconds."""
    if not 0 < seconds <= MAX_TOKEN_SECONDS:
        raise InputError(f"A token's life must be above 0 and at most {MAX_TOKEN_SECONDS} seconds.")
    try:
        account = _ACCOUNT_ID.validate_python(user)
        key = _SIGNING_KEY.validate_python(signing_key.strip())
    except ValidationError as error:
        # The cause is left out, because it quotes the key.
        raise InputError(f"No token was made: {validation_message(error.errors()[0])}.") from None
    return jwt.encode({"sub": account, "exp": int(time.time() + seconds)}, key, ALGORITHM)


def read_token(token: str, signing_keys: Sequence[str]) -> str:
    """Return the account that a token names, or raise InputError with the reason to refuse it."""
    for key in signing_keys:
        try:
            claims = jwt.decode(
                token,
                key,
                algorithms=[ALGORITHM],
                # `sub` may be an integer, as any ID may, and `iat` is often a moment ahead.
                options={"require": ["exp", "sub"], "verify_sub": False, "verify_iat": False},
            )
            account = _ACCOUNT_ID.validate_python(claims["sub"])
        except jwt.InvalidSignatureError:
            continue
        except jwt.ExpiredSignatureError:
            raise InputError("The token has expired.") from None
        except (jwt.InvalidTokenError, ValidationError):
            message = f"A token is a JWT signed by {ALGORITHM}, with `exp` and an account as `sub`."
            raise InputError(message) from None
        if int(claims["exp"]) > time.time() + MAX_TOKEN_SECONDS + CLOCK_SKEW_SECONDS:
            raise InputError(f"A token must expire within {MAX_TOKEN_SECONDS} seconds.")
        return account
    raise InputError("The token is not signed with a key of keys.signing.")
