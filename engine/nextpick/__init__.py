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
    "Recommendation",
    "RecommendedItem",
    "ServiceError",
    "StoreUnavailableError",
    "UserEdit",
    "UserRecord",
    "Why",
    "load",
]

_MODULES = {
    **dict.fromkeys(
        ("RecommendedItem", "Recommendation", "Explanation", "Why"), "schemas.responses"
    ),
    **dict.fromkeys(("ItemEdit", "NewEvent", "UserEdit"), "schemas.records"),
    **dict.fromkeys(("EventReceipt", "EventRecord", "ItemRecord", "UserRecord"), "schemas.records"),
    **dict.fromkeys(("Model", "load"), "api.local"),
    "Client": "api.client",
}


def __getattr__(name: str) -> Any:
    """A program that needs only the client does not wait for the models' libraries."""
    if name not in _MODULES:
        raise AttributeError(f"module 'nextpick' has no attribute {name!r}")
    return getattr(import_module(f"nextpick.{_MODULES[name]}"), name)
