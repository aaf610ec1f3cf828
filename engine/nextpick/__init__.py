"""nextpick: a self-hosted recommendation service. Only the names exported here are public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nextpick.errors import (
    InputError,
    NextpickError,
    OverloadedError,
    ServiceError,
    StoreUnavailableError,
)

if TYPE_CHECKING:
    from nextpick.api.client import Client
    from nextpick.api.local import Model, load
    from nextpick.schemas.audience import Audience, AudienceMember
    from nextpick.schemas.page import Page
    from nextpick.schemas.records import (
        EventReceipt,
        EventRecord,
        ItemEdit,
        ItemRecord,
        NewEvent,
        UserEdit,
        UserRecord,
    )
    from nextpick.schemas.responses import Explanation, Recommendation, RecommendedItem, Why

__all__ = [
    "Audience",
    "AudienceMember",
    "Client",
    "EventReceipt",
    "EventRecord",
    "Explanation",
    "InputError",
    "ItemEdit",
    "ItemRecord",
    "Model",
    "NewEvent",
    "NextpickError",
    "OverloadedError",
    "Page",
    "Recommendation",
    "RecommendedItem",
    "ServiceError",
    "StoreUnavailableError",
    "UserEdit",
    "UserRecord",
    "Why",
    "load",
]

_MODULE_BY_NAME = {
    "Client": "api.client",
    "Model": "api.local",
    "load": "api.local",
    "Audience": "schemas.audience",
    "AudienceMember": "schemas.audience",
    "Page": "schemas.page",
    "EventReceipt": "schemas.records",
    "EventRecord": "schemas.records",
    "ItemEdit": "schemas.records",
    "ItemRecord": "schemas.records",
    "NewEvent": "schemas.records",
    "UserEdit": "schemas.records",
    "UserRecord": "schemas.records",
    "Explanation": "schemas.responses",
    "Recommendation": "schemas.responses",
    "RecommendedItem": "schemas.responses",
    "Why": "schemas.responses",
}


def __getattr__(name: str) -> Any:
    """Import a public name at its first use, so that a client never loads the models' libraries."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'nextpick' has no attribute {name!r}")
    return getattr(import_module(f"nextpick.{_MODULE_BY_NAME[name]}"), name)
