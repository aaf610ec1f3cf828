"""The settings with which `nextpick demo` serves its storefront."""

from typing import Any

from nextpick.cli.options import CommonOptions, OptionGroup
from nextpick.config.rules import Scenario
from nextpick.config.settings import Settings

STOREFRONT_KEY = "public-key-of-the-demo"
STOREFRONT_FIELDS = ("title", "year", "genres")
ROW_LENGTH = 6


class StorefrontOptions(CommonOptions):
    """The common flags, whose settings also have the storefront's key, scenarios and fields."""

    def settings(self, *groups: OptionGroup, **flags: Any) -> Settings:
        settings = super().settings(*groups, **flags)
        scenarios = {
            "storefront_picks": Scenario(k=ROW_LENGTH, public=True),
            "storefront_similar": Scenario(k=ROW_LENGTH, public=True),
            "storefront_recent": Scenario(k=ROW_LENGTH, public=True, source="recently_viewed"),
            "storefront_trending": Scenario(k=ROW_LENGTH, public=True, source="trending"),
        }
        changes = {
            "storefront_key": STOREFRONT_KEY,
            "scenarios": scenarios | settings.scenarios,
            "public": settings.public.model_copy(update={"fields": STOREFRONT_FIELDS}),
        }
        return settings.model_copy(update=changes)
