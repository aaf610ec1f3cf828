"""The errors that nextpick raises on purpose. Each message says what is wrong and what to do."""

from collections.abc import Mapping
from typing import Any


class NextpickError(Exception):
    """A failure that its message explains without a traceback."""

    exit_status = 1

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the error, so that a worker or a stage can report it to its parent process.

        By default `__init__` is called again with the message, which some subclasses do not take.
        """
        return _restore_error, (type(self), self.args), self.__dict__


def _restore_error(kind: type[NextpickError], args: tuple[Any, ...]) -> NextpickError:
    return kind.__new__(kind, *args)


class InputError(NextpickError):
    """Something that the caller gave, or left out, cannot be used."""

    exit_status = 2


class ParameterError(InputError):
    """One named parameter of a request cannot be used.

    `location` is the path to the parameter, such as `(1, "attributes", "price")`, and
    `request_part` names the part of the HTTP request that holds it, if that is known.
    """

    def __init__(
        self,
        parameter: str,
        message: str,
        request_part: str | None = None,
        parent_location: tuple[str | int, ...] = (),
    ) -> None:
        super().__init__(message)
        self.location = (*parent_location, parameter)
        self.request_part = request_part

    def within(self, *parents: str | int) -> "ParameterError":
        """Return this error for a request that is one part of a larger one, at this path."""
        error = ParameterError("", str(self), self.request_part)
        error.location = (*parents, *self.location)
        return error


class ServiceError(NextpickError):
    """The service did not answer a client, or its answer was not the expected one."""


class OverloadedError(ServiceError):
    """The service has more requests than it can answer in time, and did not take this one."""


class RefusedError(NextpickError):
    """The promotion gate kept a new version, or an items file, from going live."""

    exit_status = 3


class StoreUnavailableError(NextpickError):
    """The store of live events did not answer, or could not keep a write."""

    exit_status = 2


class BucketUnavailableError(StoreUnavailableError):
    """An S3 bucket did not answer, or refused a request."""


def validation_message(entry: Mapping[str, Any]) -> str:
    """Return the message of one entry of a pydantic error, without pydantic's prefix."""
    return str(entry["msg"]).removeprefix("Value error, ")
