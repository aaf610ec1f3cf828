"""Deciding whom a request with the public key acts as, and counting it against their limits."""

from fastapi import Request

from nextpick.data.visitors import VISITOR_ID_PATTERN, VISITOR_PREFIX, is_visitor
from nextpick.errors import InputError
from nextpick.users.tokens import read_token
from nextpick_service.context import get_runtime
from nextpick_service.public.rate_limits import RateLimits
from nextpick_service.public.refusals import RefusedRequestError
from nextpick_service.public.schemas import CallerBody


def identify_caller(request: Request, body: CallerBody) -> str | None:
    """Return the token's account, or else the visitor, or None if the body names neither."""
    if body.user is not None:
        check_visitor_id(body.user)
    if body.token is not None:
        return identify_account(request, body.token)
    if body.user is not None and get_runtime(request).identity_log.is_merged_away(body.user):
        detail = "This visitor has signed in. Send a token, or the ID of a new visitor."
        raise RefusedRequestError(401, "visitor_merged", detail)
    return body.user


def require_caller(request: Request, body: CallerBody) -> str:
    """Return the token's account or the visitor, and raise if the body names neither."""
    user = identify_caller(request, body)
    if user is None:
        raise RefusedRequestError(401, "no_user", "Send a visitor's ID as `user`, or a `token`.")
    return user


def identify_account(request: Request, token: str | None) -> str:
    """Return the account that a token names, and raise if there is no valid token."""
    try:
        return read_token(token or "", get_runtime(request).settings.keys.signing)
    except InputError as error:
        raise RefusedRequestError(401, "token_invalid", str(error)) from None


def check_visitor_id(user: str) -> None:
    """Raise unless an ID is a visitor's, with all the digits that make it unguessable."""
    if not VISITOR_ID_PATTERN.fullmatch(user):
        detail = (
            f"The public key can name only a visitor, whose ID is {VISITOR_PREFIX} and 32 random "
            "lower-case hex digits. For an account, send a `token`."
        )
        raise RefusedRequestError(403, "not_a_visitor", detail)


def count_read(request: Request, user: str | None, units: int) -> None:
    """Count a request against the limits of its address and its user, or raise a 429."""
    limits: RateLimits = request.state.rate_limits
    if user is not None:
        limits.by_user.take(user, max(units, 1))
    # The address paid for one unit before the body was read.
    limits.by_address.take(request.state.address, max(units - 1, 0))


def count_write(request: Request, user: str, units: int) -> None:
    """Count a request as `count_read` does, and a visitor as one of their address's too."""
    count_read(request, user, units)
    if is_visitor(user):
        limits: RateLimits = request.state.rate_limits
        limits.admit_visitor(request.state.address, user)
