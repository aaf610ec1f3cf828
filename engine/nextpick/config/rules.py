"""The sections of the config that describe a site: its events, its catalogue and its pages."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PositiveInt,
    model_validator,
)

from nextpick.config.filter_syntax import check_filter_syntax
from nextpick.config.types import AgeDays, Id, PageSize
from nextpick.data.arrays import JsonModel
from nextpick.data.ids import PLACEHOLDER_IDS

SeenMode = Literal["hide", "allow"]
"""Whether a list may hold items that the user has already seen."""
SEEN_MODES: tuple[SeenMode, ...] = ("hide", "allow")
Source = Literal[
    "models", "recently_viewed", "buy_again", "best_sellers", "trending", "new_arrivals"
]
"""Where a scenario's items come from: the trained models, or one of the built-in sources."""
HISTORY_SOURCES: tuple[Source, ...] = ("recently_viewed", "buy_again")
"""The sources that list only the user's own items."""
SITE_SOURCES: tuple[Source, ...] = ("best_sellers", "trending", "new_arrivals")
BUILT_IN_SOURCES = (*HISTORY_SOURCES, *SITE_SOURCES)
SalesMeasure = Literal["buyers", "units", "revenue"]
PositiveNumber = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegativeNumber = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]
FilterDocument = Annotated[dict[str, Any], AfterValidator(check_filter_syntax)]

SHARE_TOLERANCE = 1e-9
"""Allows for floating-point error where shares of a page are added or multiplied."""


class ConfigSection(BaseModel):
    """The base of every table in the config. It is immutable, and refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class EventType(ConfigSection):
    """An entry of `[events.types]`: what events of one type mean, and how much they weigh."""

    means: Literal["interest", "purchase", "dislike", "return", "removal"] | None = None
    """By default, what the type's name usually means."""
    weight: NonNegativeNumber = 1.0
    seen_days: NonNegativeNumber | None = None


class EventRules(ConfigSection):
    """The `[events]` section: how to interpret the types and values of events."""

    infer: bool = True
    """Whether usual type names, negative values and low ratings mean what they say."""
    value: Literal["rating", "quantity", "amount"] | None = None
    threshold: Annotated[float, Field(allow_inf_nan=False)] | None = None
    max_weight: Annotated[float, Field(ge=1, le=1000)] = 10.0
    seen_days: NonNegativeNumber | None = None
    types: dict[Id, EventType] = {}

    @model_validator(mode="after")
    def _threshold_goes_with_ratings(self) -> Self:
        has_ratings = self.value == "rating"
        has_threshold = self.threshold is not None
        if has_ratings != has_threshold:
            raise ValueError('value = "rating" and threshold (the least liking rating) go together')
        return self


class CatalogueRules(ConfigSection):
    """The `[catalogue]` section: which items may be recommended, and which attributes exist."""

    ignore: tuple[Id, ...] = ()
    only_listed: bool = False
    variants: bool | None = None
    """Whether `parent_id` names products. By default it does, unless it looks like a category."""
    infer_hidden: bool = True
    """Whether columns of the items file such as `status` and `in_stock` hide items."""
    attributes: dict[Id, Literal["number", "boolean", "date", "category", "list", "text"]] = {}
    """Declared attributes. They exist and have these kinds, whatever files and edits hold."""

    @property
    def ignored_ids(self) -> tuple[str, ...]:
        """The items that are never shown: those of `ignore`, and placeholders for a missing ID."""
        return (*self.ignore, *PLACEHOLDER_IDS)


class RatingScale(ConfigSection):
    """How to read the ratings that training has found in a log."""

    threshold: float
    """A rating under this is a dislike."""
    unrated: float | None = None
    """The value that stands for no rating, if there is one."""
    types: tuple[str | None, ...] = ()
    """The types of event that carry ratings. None stands for events without a type."""


class SiteRules(JsonModel, frozen=True):
    """The rules that a version was trained with.

    They also apply in serving, unless the config has its own.
    """

    events: EventRules = EventRules()
    catalogue: CatalogueRules = CatalogueRules()
    rating_scale: RatingScale | None = None
    has_shop_catalogue: bool = False
    """Whether the items came from a shop's export of all its products and their variants.

    `only_listed` and `variants` are then true unless they are set.
    """


class Boost(ConfigSection):
    """Multiplies the scores of the items that match a filter."""

    filter: FilterDocument
    factor: Annotated[float, Field(ge=1e-3, le=1e3)]


class Pin(ConfigSection):
    """Puts an item at a fixed position, counted from 1 through all pages."""

    item: Id
    position: PositiveInt = 1


class Scenario(ConfigSection):
    """The defaults and business rules for one kind of list, such as that on the home page."""

    source: Source = "models"
    public: bool = False
    """Whether a web page may ask for it with the public key."""
    k: PageSize | None = None
    seen: SeenMode | None = None
    paths: tuple[str, ...] = ()
    fields: tuple[str, ...] = ()
    exclude: tuple[Id, ...] = ()
    filter: FilterDocument = {}
    max_age_days: AgeDays | None = None
    quotas: dict[str, Share] = {}
    """The share of a page that is reserved for each of these recall paths."""
    caps: dict[str, PositiveInt] = {}
    """For each of these attributes, the most items on a page that may have the same value."""
    boosts: tuple[Boost, ...] = ()
    pins: tuple[Pin, ...] = ()
    new_share: Share = 0.0
    """The share of a page that is reserved for items that had no events in training."""
    explore: bool = True
    """Whether a first page may give one low slot to a new item that is on trial."""
    fallbacks: tuple[str | tuple[Id, ...], ...] = ()
    """What fills a list that is too short, in order. Each is a path's name or a list of items."""
    rank_by: SalesMeasure = "buyers"
    """What orders the source `best_sellers`."""
    period_days: AgeDays = 30.0
    """The shortest period over which that source counts sales."""
    price: Id | None = None
    """The number attribute by which that source multiplies units to get revenue."""
    diversity: Share = 0.0
    """How much being unlike the page's other items counts against an item's rank."""
    diversity_by: Id | None = None
    """The attribute in which items should differ. By default, the learned vectors are compared."""
    rotate_after: Annotated[int, Field(ge=0, le=20)] = 0
    """An item that a user has ignored in this many visits makes way for others. 0 is never."""

    @property
    def names_other_sources(self) -> bool:
        """Whether any key takes items from recall paths or from a list of its own."""
        return bool(self.paths or self.quotas or self.new_share or self.fallbacks)

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.paths and self.source != "models":
            raise ValueError('paths needs source = "models"')
        if self.source in HISTORY_SOURCES and self.names_other_sources:
            raise ValueError(
                f"the source {self.source} lists only the user's own items, "
                "so it cannot have quotas, new_share or fallbacks"
            )
        return self

    @model_validator(mode="after")
    def _check_slots(self) -> Self:
        reserved_share = sum(self.quotas.values()) + self.new_share
        if reserved_share > 1 + SHARE_TOLERANCE:
            raise ValueError("quotas and new_share add up to more than 1")
        if len({pin.position for pin in self.pins}) < len(self.pins):
            raise ValueError("two pins have the same position")
        return self
