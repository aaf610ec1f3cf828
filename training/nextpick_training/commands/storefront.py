"""The settings with which `nextpick demo` serves its storefront."""

from typing import Any

from nextpick.cli.options import CommonOptions, OptionGroup
from nextpick.config.rules import Scenario
from nextpick.config.settings import Settings

STOREFRONT_KEY = "public-key-of-the-demo"
STOREFRONT_FIELDS = ("title", "year", "genres")
VISITORS_PER_ADDRESS = 1000
"""All of a demo's visitors come from one address."""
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
        public = {"fields": STOREFRONT_FIELDS, "visitors_per_address": VISITORS_PER_ADDRESS}
        changes = {
            "storefront_key": STOREFRONT_KEY,
            "scenarios": scenarios | settings.scenarios,
            "public": settings.public.model_copy(update=public),
        }
        return settings.model_copy(update=changes)
