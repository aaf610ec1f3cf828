"""Environment variables that change one key in a config section, such as NEXTPICK_SASREC__WINDOW.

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
    """One environment variable: its name, and its value as it was written."""

    name: str
    text: str

    @property
    def keys(self) -> KeyPath:
        """The parts of the name after the prefix, such as `("SASREC", "WINDOW")`."""
        return tuple(self.name[len(ENV_PREFIX) :].split(ENV_DELIMITER))

    @property
    def section(self) -> str:
        return self.keys[0].lower()


def variable_sections() -> set[str]:
    """Return the setting or section that each of the `NEXTPICK_*` variables names."""
    return {override.section for override in _all_overrides()}


def read_overrides(sections: Collection[str]) -> list[EnvOverride]:
    """Read the variables for these sections. The most specific come last, so that they win."""
    wanted = [override for override in _all_overrides() if override.section in sections]
    return sorted(wanted, key=lambda override: (len(override.keys), override.name))


def apply_overrides(values: Mapping[str, Any], overrides: Iterable[EnvOverride]) -> dict[str, Any]:
    """Return a copy of the values, in which each variable has changed the key that it names."""
    changed = dict(values)
    for override in overrides:
        changed = _apply_override(changed, override, path=())
    return changed


def _all_overrides() -> list[EnvOverride]:
    return [
        EnvOverride(name, text)
        for name, text in os.environ.items()
        if text and name.upper().startswith(ENV_PREFIX)
    ]


def _apply_override(old: Any, override: EnvOverride, path: KeyPath) -> Any:
    """Apply a variable to `old`, which is the value at `path`, and return the new value."""
    if len(path) == len(override.keys):
        new = _decode_value(override.text, old, path)
        return _merge_values(old, new, path)
    table = old if isinstance(old, dict) else {}
    key = _matching_key(table, override.keys[len(path)], override.name)
    return table | {key: _apply_override(table.get(key), override, (*path, key))}


def _matching_key(table: Mapping[str, Any], written: str, variable: str) -> str:
    """Find the key that part of a variable's name stands for. A new key is in lower case."""
    if written in table:
        return written
    matches = [key for key in table if _shell_spelling(key) == _shell_spelling(written)]
    if not matches or written.lower() in matches:
        return written.lower()
    if len(matches) > 1:
        raise InputError(
            f"{variable} could mean {' or '.join(matches)}. Spell that part of it as the name is."
        )
    return matches[0]


def _shell_spelling(key: str) -> str:
    """Normalise a key, since a shell allows only letters, digits and underscores in a name."""
    return re.sub(r"[^\w$]", "_", key.lower())


def _decode_value(text: str, old: Any, path: KeyPath) -> Any:
    """Parse a list, a table or a filter's operand as JSON, and leave other text as it is.

    Validation converts that other text later. It cannot do so in a filter, which has no schema.
    """
    is_operand = _is_in_filter(path) and not isinstance(old, str)
    is_list_or_table = text.lstrip().startswith(("[", "{"))
    if not (is_operand or is_list_or_table):
        return text
    try:
        return json.loads(text)
    except ValueError:
        return text


def _merge_values(old: Any, new: Any, path: KeyPath) -> Any:
    """Merge tables key by key. A filter is one expression, so a new one replaces the old."""
    are_tables = isinstance(old, dict) and isinstance(new, dict)
    if not are_tables or _is_in_filter(path):
        return new
    merged = dict(old)
    for key, value in new.items():
        merged[key] = _merge_values(old.get(key), value, (*path, key))
    return merged


def _is_in_filter(path: KeyPath) -> bool:
    depth = FILTER_DEPTHS.get(path[0])
    return depth is not None and depth < len(path) and path[depth] == "filter"
