"""What programs may rely on, a line for each thing.

`python -m tests.lasting.surface` adds what is new to surface.txt. It never takes a line away.
"""

import dataclasses
import inspect
from pathlib import Path

from pydantic import BaseModel
from typer.main import get_command

import nextpick
from nextpick.cli.root import app
from nextpick.config.settings import Settings
from nextpick.settings_loader import config_schema
from nextpick_service.app import create_api
from nextpick_service.telemetry.metrics import METRICS_REGISTRY

SNAPSHOT = Path(__file__).with_name("surface.txt")


def promised():
    return set(SNAPSHOT.read_text().splitlines())


def offered():
    return {*routes(), *commands(get_command(app), "nextpick"), *settings(), *names(), *metrics()}


def shapes(place, schema, document, sent):
    """What is `sent` may not come to need more, and what is answered may not come to lack any."""
    if "$ref" in schema:
        path, schema = schema["$ref"].split("/")[1:], document
        for step in path:
            schema = schema[step]
    for choice in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
        yield from shapes(place, choice, document, sent)
    if "type" in schema:
        yield f"{place}: {schema['type']}"
    yield from (f"{place} = {value}" for value in schema.get("enum", ()))
    if sent and "properties" in schema:
        yield f"{place} needs {sorted(schema.get('required', ()))}"
    for name, part in schema.get("properties", {}).items():
        yield f"{place}.{name}"
        yield from shapes(f"{place}.{name}", part, document, sent)
    for key, mark in (("items", "[]"), ("additionalProperties", ".*")):
        if isinstance(schema.get(key), dict):
            yield from shapes(place + mark, schema[key], document, sent)


def routes():
    document = create_api(Settings.model_construct()).openapi()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route, given = f"{method.upper()} {path}", operation.get("parameters", ())
            query = {
                "properties": {each["name"]: each["schema"] for each in given},
                "required": [each["name"] for each in given if each["required"]],
            }
            yield from shapes(f"{route} query", query, document, sent=True)
            bodies = {"body": operation.get("requestBody")} | operation["responses"]
            for name in filter(bodies.get, ("body", "200", "204")):
                yield f"{route} {name}"
                for content in bodies[name].get("content", {}).values():
                    yield from shapes(
                        f"{route} {name}", content["schema"], document, name == "body"
                    )


def commands(command, name):
    yield f"{name} needs {[each.name for each in command.params if each.required]}"
    yield from (f"{name} {flag}" for each in command.params for flag in each.opts)
    for part in command.list_commands(None) if hasattr(command, "list_commands") else ():
        yield from commands(command.get_command(None, part), f"{name} {part}")


def settings():
    schema = config_schema()
    return shapes("config", schema, schema, sent=True)


def parameters(name, function):
    given = list(inspect.signature(function).parameters.values())
    needed = [p for p in given if p.default is p.empty and p.kind is not p.VAR_KEYWORD]
    yield f"{name} needs {[each.name for each in needed]}"
    for place, each in enumerate(given):
        if each.kind is each.VAR_KEYWORD:
            (options,) = each.annotation.__args__
            yield from (f"{name}({key}=)" for key in options.__annotations__)
        else:
            yield f"{name}({each.name}{'=' if each.kind is each.KEYWORD_ONLY else f' at {place}'})"


def names():
    for name in nextpick.__all__:
        thing, name = getattr(nextpick, name), f"nextpick.{name}"
        if inspect.isfunction(thing):
            yield from parameters(name, thing)
        elif issubclass(thing, BaseModel):
            yield from (f"{name}.{field}" for field in thing.model_fields)
        elif dataclasses.is_dataclass(thing):
            yield from (f"{name}.{field.name}" for field in dataclasses.fields(thing))
        elif issubclass(thing, Exception):
            yield from (f"{name} is a {base.__name__}" for base in thing.__mro__[1:-2])
        else:
            yield from members(name, thing)


def members(name, kind):
    if kind is not nextpick.Model:  # Only `load` makes one.
        yield from parameters(name, kind)
    for member, value in inspect.getmembers(kind):
        if not member.startswith("_"):
            yield f"{name}.{member}"
            if inspect.isfunction(value):
                yield from parameters(f"{name}.{member}", value)


def metrics():
    for collector in METRICS_REGISTRY._collector_to_names:
        (family,) = collector.describe()
        for label in ("", *collector._labelnames):
            yield f"{family.type} {family.name} {label}".strip()


if __name__ == "__main__":
    SNAPSHOT.touch()
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(promised() | offered())))
