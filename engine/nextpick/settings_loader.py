"""Loading the settings from the config file, environment variables and flags.

This is not part of `config`, because it checks the sections that the recall paths declare, and
`recall` is a higher layer.
"""

import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError, create_model
from pydantic_core import ErrorDetails

from nextpick.config.overrides import (
    EnvOverride,
    apply_overrides,
    read_overrides,
    variable_sections,
)
from nextpick.config.rules import ConfigSection
from nextpick.config.settings import (
    INHERITED_SECTIONS,
    INTERNAL_FIELDS,
    Settings,
    TopLevelEnvSource,
    describe_errors,
    is_section,
)
from nextpick.errors import InputError

SectionTypes = Mapping[str, type[ConfigSection]]

CORE_KEYS = Settings.model_fields.keys() - INTERNAL_FIELDS
"""The settings and sections that users can set, apart from those that recall paths declare."""

CORE_SECTIONS = {key for key in CORE_KEYS if is_section(Settings.model_fields[key])}

ALTERNATIVE_KEYS = (("items", "items_query"), ("users", "users_query"))
"""The pairs of settings that name one table, as a file or as a query."""


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """Load the settings from the config file, `NEXTPICK_*` variables and flags.

    Flags override variables, which override the file. A flag that is None was not given.
    """
    values = _read_toml(config) if config else {}
    # NEXTPICK_CONFIG names the file, and is not a setting.
    given_keys = values.keys() | flags.keys() | (variable_sections() - {"config"})
    path_types = {} if given_keys <= CORE_KEYS else _path_section_types()
    if config:
        _check_file_keys(config, values, known_keys=CORE_KEYS | path_types.keys())

    sections = CORE_SECTIONS | path_types.keys()
    inherited_sections = INHERITED_SECTIONS.keys() - values.keys()
    values = apply_overrides(values, read_overrides(sections - inherited_sections))
    read_top_level_variables = TopLevelEnvSource(Settings)
    values |= _with_alternatives_unset(read_top_level_variables())
    given_flags = {key: flag for key, flag in flags.items() if flag is not None}
    values |= _with_alternatives_unset(given_flags)
    rule_overrides = read_overrides(inherited_sections)
    if rule_overrides:
        _check_rule_overrides(rule_overrides)
        values["rule_overrides"] = rule_overrides
    return _validate(values, path_types)


def config_schema() -> dict[str, Any]:
    """Return the JSON schema of the config file, including the recall paths' sections."""
    fields: dict[str, Any] = {
        name: (section_type, section_type()) for name, section_type in _path_section_types().items()
    }
    return create_model("Settings", __base__=Settings, **fields).model_json_schema()


def dump_path_settings(settings: Settings) -> dict[str, dict[str, Any]]:
    """Return every section that a recall path declares, with its defaults, as JSON values."""
    return {
        name: settings.path_settings(name, section_type).model_dump(mode="json")
        for name, section_type in _path_section_types().items()
    }


def _with_alternatives_unset(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Make a file override a query that was set in a weaker way, and a query override a file."""
    unset: dict[str, Any] = {}
    for keys in ALTERNATIVE_KEYS:
        if any(overrides.get(key) for key in keys):
            unset |= dict.fromkeys(keys)
    return {**unset, **overrides}


def _path_section_types() -> SectionTypes:
    """Return the type of each section that a recall path declares, by the path's name."""
    # The paths import numba and onnxruntime, which many commands have no other use for.
    from nextpick.recall.paths import PATHS

    return {name: path.settings_type for name, path in PATHS.items() if path.settings_type}


def _validate(values: Mapping[str, Any], path_types: SectionTypes) -> Settings:
    """Build the settings, or raise one InputError that names every wrong key."""
    problems: list[ErrorDetails] = []
    path_sections = {}
    for name, section_type in path_types.items():
        try:
            section = section_type.model_validate(values.get(name, {}))
        except ValidationError as error:
            for problem in error.errors():
                problem["loc"] = (name, *problem["loc"])
                problems.append(problem)
            continue
        changed_keys = section.model_dump(mode="json", exclude_defaults=True)
        if changed_keys:
            path_sections[name] = changed_keys

    core_values = {key: value for key, value in values.items() if key not in path_types}
    if path_sections:
        core_values["path_sections"] = path_sections
    try:
        settings = Settings(**core_values)
    except ValidationError as error:
        raise InputError(describe_errors([*error.errors(), *problems])) from error
    if problems:
        raise InputError(describe_errors(problems))
    return settings


def _check_rule_overrides(overrides: list[EnvOverride]) -> None:
    """Refuse a wrong key or value.

    Whether keys suit each other depends on what is inherited, so that is checked only later.
    """
    for name, section in apply_overrides({}, overrides).items():
        try:
            INHERITED_SECTIONS[name].model_validate(section)
        except ValidationError as error:
            problems = [problem for problem in error.errors() if not _is_between_keys(problem)]
            if problems:
                raise InputError(describe_errors(problems, name)) from error


def _is_between_keys(error: ErrorDetails) -> bool:
    """Say whether an error comes from a section's check that its keys suit each other."""
    return not error["loc"] and error["type"] == "value_error"


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check --config.") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid UTF-8 TOML: {error}. Correct the file.") from error


def _check_file_keys(path: Path, values: Mapping[str, Any], known_keys: Collection[str]) -> None:
    """Refuse an unknown key. `Settings` would take one such as `_env_file` as an instruction."""
    for key in values:
        if key not in known_keys:
            raise InputError(f"Bad setting: {key}: there is no such setting. Correct it in {path}.")
