"""Variables that change one key in a section of the settings, as NEXTPICK_SASREC__WINDOW does.

pydantic-settings can merge them too, but it lower-cases their names first. Its variable for
`[scenarios.Home]` would make a second scenario, and it would mix a new filter with the old one.
"""

import json
import os
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from nextpick.errors import InputError

ENV_PREFIX = "NEXTPICK_"
ENV_DELIMITER = "__"
FILTER_DEPTHS = {"scenarios": 2, "experiments": 4}
"""How many keys come before `filter`, in the sections that have filters."""

KeyPath = tuple[str, ...]


class EnvOverride(NamedTuple):
    """One variable: its name, and its value as it was written."""

    name: str
    text: str

    @property
    def keys(self) -> KeyPath:
        return tuple(self.name[len(ENV_PREFIX) :].split(ENV_DELIMITER))

    @property
    def section(self) -> str:
        return self.keys[0].lower()


def read_overrides(sections: Collection[str]) -> list[EnvOverride]:
    """Give the variables for these sections. The most specific come last, so that they win."""
    found = [
        EnvOverride(name, text)
        for name, text in os.environ.items()
        if text and name.upper().startswith(ENV_PREFIX)
    ]
    wanted = [override for override in found if override.section in sections]
    return sorted(wanted, key=lambda override: (len(override.keys), override.name))


def apply_overrides(values: Mapping[str, Any], overrides: Iterable[EnvOverride]) -> dict[str, Any]:
    """Give a copy of the values, in which each variable has changed its own key."""
    changed = dict(values)
    for override in overrides:
        changed = _overridden(changed, override, ())
    return changed


def _overridden(old: Any, override: EnvOverride, path: KeyPath) -> Any:
    """Apply a variable to `old`, which is the value at `path`."""
    if len(path) == len(override.keys):
        return _merged(old, _decoded(override.text, old, path), path)
    table = old if isinstance(old, dict) else {}
    key = _matching_key(table, override.keys[len(path)], override.name)
    return table | {key: _overridden(table.get(key), override, (*path, key))}


def _matching_key(table: Mapping[str, Any], written: str, variable: str) -> str:
    """Find the key that part of a variable's name stands for. A new key is in lower case."""
    if written in table:
        return written
    matches = [key for key in table if _spelling(key) == _spelling(written)]
    if not matches or written.lower() in matches:
        return written.lower()
    if len(matches) > 1:
        raise InputError(
            f"{variable} could mean {' or '.join(matches)}. Spell that part of it as the name is."
        )
    return matches[0]


def _spelling(key: str) -> str:
    """A shell allows only letters, digits and underscores in a variable's name."""
    return re.sub(r"[^\w$]", "_", key.lower())


def _decoded(text: str, old: Any, path: KeyPath) -> Any:
    """Read a list or a table as JSON. Validation converts other text, except in a filter."""
    is_operand = _is_in_filter(path) and not isinstance(old, str)
    if not (is_operand or text.lstrip().startswith(("[", "{"))):
        return text
    try:
        return json.loads(text)
    except ValueError:
        return text


def _merged(old: Any, new: Any, path: KeyPath) -> Any:
    """Merge tables key by key. A filter is one expression, so a new one replaces the old."""
    if not (isinstance(old, dict) and isinstance(new, dict)) or _is_in_filter(path):
        return new
    return old | {key: _merged(old.get(key), value, (*path, key)) for key, value in new.items()}


def _is_in_filter(path: KeyPath) -> bool:
    depth = FILTER_DEPTHS.get(path[0], len(path))
    return depth < len(path) and path[depth] == "filter"
