"""The example requests of the OpenAPI document, which the service accepts as they are.

People run them against their real site. So an example that writes names only a made-up user or
item, and that item is hidden.
"""

from copy import deepcopy
from typing import Any

EXAMPLE_USER = "example-user"
EXAMPLE_ITEM = "example-item"
"""Requests that write use this ID. Those that only read use a real item, if one may be shown."""


def with_examples(document: dict[str, Any], version: str, item: str) -> dict[str, Any]:
    """Return a copy of the document with an example of each body and each required parameter.

    `version` is the one that is being served, and `item` is one that can be recommended.
    """
    document = deepcopy(document)
    bodies = _example_bodies(version, item)
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            body = bodies.get(f"{method.upper()} {path}")
            if body is not None:
                operation["requestBody"]["content"]["application/json"]["example"] = body
            named_item = EXAMPLE_ITEM if method == "delete" else item
            for parameter in operation.get("parameters", ()):
                _add_parameter_example(parameter, named_item)
    return document


def _example_bodies(version: str, item: str) -> dict[str, Any]:
    untracked = {"k": 5, "track": False}
    return {
        "POST /recommend": {"user": EXAMPLE_USER, "recent": [item], **untracked},
        "POST /page": {"user": EXAMPLE_USER, "rows": [untracked, {"item": item, **untracked}]},
        "POST /rank": {"user": EXAMPLE_USER, "items": [item], "track": False},
        "POST /audience": {"item": item, "k": 10},
        "POST /events": {"user": EXAMPLE_USER, "item": EXAMPLE_ITEM, "type": "view"},
        "PUT /items": {"id": EXAMPLE_ITEM, "hidden": True, "attributes": {"title": "An example"}},
        "PATCH /items": {"id": EXAMPLE_ITEM, "hidden": True},
        "PUT /users": {"id": EXAMPLE_USER, "attributes": {"plan": "free"}},
        "POST /users/merge": {"from": "example-visitor", "into": EXAMPLE_USER},
        "POST /models/promote": {"version": version},
        "POST /models/rollback": {"from": version},
    }


def _add_parameter_example(parameter: dict[str, Any], item: str) -> None:
    example = {"user": EXAMPLE_USER, "item": item}.get(parameter["name"])
    if parameter["required"] and example is not None:
        is_list = parameter["schema"].get("type") == "array"
        parameter["example"] = [example] if is_list else example
