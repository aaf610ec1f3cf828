"""The settings of training and serving. `nextpick.settings_loader` loads them.

The flag `--user-col` is also the variable `NEXTPICK_USER_COL`, and `user_col` in the file.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic.fields import FieldInfo
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import ErrorDetails
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
)

from nextpick.config.auth import ApiKeys, Hosts, Origins
from nextpick.config.built_in_scenarios import BUILT_IN_SCENARIOS, apply_built_in_sources
from nextpick.config.experiments import Experiment, ImpressionSettings, build_experiment_arms
from nextpick.config.overrides import ENV_PREFIX, EnvOverride, apply_overrides
from nextpick.config.public import PublicSettings
from nextpick.config.rules import (
    CatalogueRules,
    ConfigSection,
    EventRules,
    PositiveNumber,
    Scenario,
    SeenMode,
    SiteRules,
)
from nextpick.config.types import Id
from nextpick.data.segments import MAX_CONTEXT_LENGTH, MAX_CONTEXT_NAMES
from nextpick.errors import InputError, validation_message

SplitName = Literal["temporal", "replay", "leave-one-out", "last-basket", "sampled"]
Section = TypeVar("Section", bound=ConfigSection)

INHERITED_SECTIONS: dict[str, type[ConfigSection]] = {
    "events": EventRules,
    "catalogue": CatalogueRules,
}
"""The sections that are taken from the model version when the config file lacks them."""

MAX_DAYS = 36_500

DATABASE_VARIABLE = f"{ENV_PREFIX}DATABASE"

INTERNAL_FIELDS = {"rule_overrides", "path_sections", "storefront_key"}
"""The fields of `Settings` that users cannot set."""


class TrendingSettings(ConfigSection):
    """The `[trending]` section: how fast the live counts of items decay."""

    half_life_hours: Annotated[float, Field(ge=0.01, le=24 * 365)] = 6.0


class ConsoleSettings(ConfigSection):
    """The `[console]` section: how the web console shows items."""

    title: Id | None = None
    """The attribute that names an item. By default, one that is named like a title."""
    picture: Id | None = None
    """The attribute that has the URL of an item's picture."""
    picture_origins: Origins = ()
    """The origins that pictures may come from. If empty, any HTTPS origin is allowed."""


class TopLevelEnvSource(EnvSettingsSource):
    """Reads the environment variables of the settings that are not in a section."""

    def prepare_field_value(
        self, field_name: str, field: FieldInfo, value: Any, value_is_complex: bool
    ) -> Any:
        if is_section(field) or field_name in INTERNAL_FIELDS:
            return None
        return super().prepare_field_value(field_name, field, value, value_is_complex)


class Settings(BaseSettings):
    """Every setting of training and serving. Commands build it with `load_settings`."""

    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX,
        env_ignore_empty=True,
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
    )

    # Where state and model versions are kept
    home: Path = Path("nextpick-home")
    store: str | None = Field(None, repr=False)
    registry: str | None = None

    # Reading the training data
    items: Path | None = None
    users: Path | None = None
    database: str | None = Field(None, repr=False, exclude=True)
    """It may hold a password, and so is left out wherever the settings are written."""
    events_query: str | None = None
    items_query: str | None = None
    users_query: str | None = None
    item_id_col: str | None = None
    user_id_col: str | None = None
    personal_col: Annotated[tuple[str, ...], NoDecode] = ()
    user_col: str | None = None
    item_col: str | None = None
    time_col: str | None = None
    type_col: str | None = None
    value_col: str | None = None
    id_col: str | None = None
    dwell_col: str | None = None
    session_col: str | None = None
    order_col: str | None = None
    status_col: str | None = None
    guests: bool = True
    context_col: Annotated[tuple[str, ...], NoDecode] = ()
    encoding: str | None = None
    time_format: str | None = None

    # Training
    minutes: PositiveNumber | None = None
    steps: PositiveInt | None = None
    every: str | None = None
    split: SplitName | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    device: Literal["auto", "cpu", "cuda"] = "auto"
    ranker: bool = True
    text_model: Annotated[str, Field(min_length=1)] | None = None
    exact_search_limit: PositiveInt = 50_000
    keep_versions: PositiveInt = 5
    event_window_days: Annotated[int, Field(ge=1, le=MAX_DAYS)] = 365
    event_window_min_events: PositiveInt = 1_000_000
    event_retention_days: Annotated[int, Field(ge=1, le=MAX_DAYS)] | None = None

    # Serving
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=1, le=65535)] = 8000
    workers: PositiveInt = 1
    seen: SeenMode = "hide"
    live_events: PositiveInt = 10_000
    overlay_limit: PositiveInt = 10_000
    sqlite_fsync: bool = False
    store_timeout_ms: Annotated[float, Field(ge=1, le=10_000)] = 150.0
    redis_failover_seconds: Annotated[float, Field(ge=0, le=3600)] = 45.0

    # Access and limits of the HTTP service
    keys: ApiKeys = ApiKeys()
    allow_no_keys: bool = False
    allowed_hosts: Hosts = ()
    cors_origins: Origins = ()
    public: PublicSettings = PublicSettings()
    max_wait_ms: PositiveNumber = 500.0
    shutdown_seconds: PositiveInt = 10
    worker_timeout_seconds: PositiveInt = 30
    logged_requests_per_second: NonNegativeInt = 10

    # The site's rules, scenarios and experiments
    events: EventRules | None = None
    catalogue: CatalogueRules | None = None
    rule_overrides: SkipJsonSchema[tuple[EnvOverride, ...]] = ()
    """Internal: the variables for `events` and `catalogue`, if the config file lacks the section.

    They are kept until `rules` is given the version's sections to apply them to.
    """
    scenarios: dict[str, Scenario] = {}
    experiments: dict[Id, Experiment] = {}
    impressions: ImpressionSettings = ImpressionSettings()
    console: ConsoleSettings = ConsoleSettings()
    storefront_key: SkipJsonSchema[str | None] = None
    """Internal: the public key of the demo's storefront, which is served only if this is set.

    Unlike a key of `keys.public`, it does not make the other routes need keys.
    """

    # The recall paths
    trending: TrendingSettings = TrendingSettings()
    """This section is declared here, and not by its path, because the store needs it too."""
    path_sections: SkipJsonSchema[dict[str, dict[str, Any]]] = {}
    """Internal: the keys that differ from their defaults in the sections that paths declare.

    `load_settings` checks them and puts them here. Read one with `path_settings`.
    """

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Read only the arguments and the top-level variables.

        Only `load_settings` applies variables to sections, so a worker does not do it twice.
        """
        return init_settings, TopLevelEnvSource(settings_cls)

    @field_validator("home", "registry", "items", "users", "text_model", mode="before")
    @classmethod
    def _expand_tilde(cls, path: object) -> object:
        """Expand `~`, which no shell has done for the config file.

        `os.path.expanduser` never raises, unlike `Path.expanduser`.
        """
        return os.path.expanduser(path) if isinstance(path, str) else path  # noqa: PTH111

    @field_validator("context_col", "personal_col", mode="before")
    @classmethod
    def _split_on_commas(cls, names: object) -> object:
        """Split a list that is written as text, as it is in an environment variable."""
        return names.split(",") if isinstance(names, str) else names

    @field_validator("context_col")
    @classmethod
    def _check_context_columns(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        """Drop blank and repeated names, and refuse those that no request could send."""
        distinct = {name.strip().casefold(): name.strip() for name in names if name.strip()}
        if len(distinct) > MAX_CONTEXT_NAMES:
            raise ValueError(f"name at most {MAX_CONTEXT_NAMES} columns")
        if any(":" in name or len(name) > MAX_CONTEXT_LENGTH for name in distinct):
            raise ValueError(
                f"a request cannot send a name with a colon or of over {MAX_CONTEXT_LENGTH} "
                "characters, so rename the column"
            )
        return tuple(distinct.values())

    @field_validator("scenarios")
    @classmethod
    def _apply_built_in_sources(cls, scenarios: dict[str, Scenario]) -> dict[str, Scenario]:
        return apply_built_in_sources(scenarios)

    @field_validator("experiments")
    @classmethod
    def _check_experiments_against_scenarios(
        cls, experiments: dict[str, Experiment], info: ValidationInfo
    ) -> dict[str, Experiment]:
        if "scenarios" in info.data:
            build_experiment_arms(experiments, {**BUILT_IN_SCENARIOS, **info.data["scenarios"]})
        return experiments

    @property
    def named_scenarios(self) -> dict[str, Scenario]:
        """The scenarios that a request can name: the config's, and then the other built-in ones."""
        return {**self.scenarios, **BUILT_IN_SCENARIOS} | self.scenarios

    @property
    def served_scenarios(self) -> list[tuple[str, Scenario]]:
        """The named scenarios, and those that the experiments make of them, with dotted keys."""
        named = self.named_scenarios
        served = [(f"scenarios.{name}", scenario) for name, scenario in named.items()]
        for arms in build_experiment_arms(self.experiments, named).values():
            for arm in arms.values():
                key = f"experiments.{arm.experiment}.variants.{arm.variant}"
                served.append((key, arm.scenario))
        return served

    @property
    def all_scenarios(self) -> dict[str, Scenario]:
        """The scenarios and the experiments' variants, by their dotted keys in the config."""
        scenarios = {f"scenarios.{name}": scenario for name, scenario in self.scenarios.items()}
        for experiment_name, experiment in self.experiments.items():
            for name, variant in experiment.variants.items():
                scenarios[f"experiments.{experiment_name}.variants.{name}"] = variant
        return scenarios

    @property
    def experiment_versions(self) -> set[str]:
        """The model versions that the experiments' variants name."""
        return {
            variant.version
            for experiment in self.experiments.values()
            for variant in experiment.variants.values()
            if variant.version
        }

    def path_settings(self, name: str, settings_type: type[Section]) -> Section:
        """Return the section of the recall path `name`, as the type that the path declares."""
        return settings_type.model_validate(self.path_sections.get(name, {}))

    def rules(self, inherited: SiteRules | None = None) -> SiteRules:
        """Return the site rules, starting from those that a version was trained with.

        A section in the config file replaces the inherited one. A variable changes one key of it.
        """
        inherited = inherited or SiteRules()
        overrides = self.rule_overrides
        events = self.events or _override_section("events", inherited.events, overrides)
        catalogue = self.catalogue or _override_section("catalogue", inherited.catalogue, overrides)
        if inherited.has_shop_catalogue:
            unset_keys = {"only_listed", "variants"} - catalogue.model_fields_set
            catalogue = catalogue.model_copy(update=dict.fromkeys(unset_keys, True))
        return inherited.model_copy(update={"events": events, "catalogue": catalogue})

    @property
    def store_url(self) -> str:
        return self.store or f"sqlite:///{self.home / 'store.sqlite'}"

    @property
    def store_file(self) -> Path | None:
        """The store's absolute path, if it is an SQLite file."""
        path = self.store_url.removeprefix("sqlite:///")
        is_sqlite = path != self.store_url
        if is_sqlite and path.strip("/"):
            return Path(path).absolute()
        return None

    @property
    def registry_url(self) -> str:
        return self.registry or str(self.home / "models")

    @property
    def url(self) -> str:
        """The URL at which the service listens."""
        is_ipv6 = ":" in self.host
        host = f"[{self.host}]" if is_ipv6 else self.host
        return f"http://{host}:{self.port}"


def is_section(field: FieldInfo) -> bool:
    """Say whether a field of `Settings` is a table in the config file."""
    kinds = (field.annotation, *get_args(field.annotation))
    is_model = any(isinstance(kind, type) and issubclass(kind, ConfigSection) for kind in kinds)
    return is_model or get_origin(field.annotation) is dict


def _override_section(name: str, section: Section, overrides: Iterable[EnvOverride]) -> Section:
    section_overrides = [override for override in overrides if override.section == name]
    if not section_overrides:
        return section
    values = apply_overrides({name: section.model_dump(exclude_unset=True)}, section_overrides)
    try:
        return section.model_validate(values[name])
    except ValidationError as error:
        raise InputError(describe_errors(error.errors(), name)) from error


def describe_errors(errors: Iterable[ErrorDetails], *parent_keys: str) -> str:
    """Write one message for the user, which names the key of each validation error."""
    problems = []
    for error in errors:
        if error["type"] == "extra_forbidden":
            message = "there is no such setting"
        else:
            message = validation_message(error).rstrip(".")
        key = ".".join(map(str, (*parent_keys, *error["loc"])))
        problems.append(f"{key}: {message}")
    return (
        f"Bad setting: {'; '.join(problems)}. "
        "Correct it in the flag, NEXTPICK_* variable or config file that sets it."
    )
