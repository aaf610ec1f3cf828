"""The refusal of a request that was made with the public key."""

from collections.abc import Mapping

from fastapi.responses import JSONResponse


class RefusedRequestError(Exception):
    """A request is not allowed. `code` lets a script tell refusals of one status apart."""

    def __init__(
        self, status: int, code: str, detail: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(detail)
        self.response = JSONResponse({"detail": detail, "code": code}, status, headers)
