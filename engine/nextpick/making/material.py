"""What a version is made from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from nextpick.catalogue.catalogue import Catalogue
from nextpick.catalogue.checking import check_scenarios
from nextpick.catalogue.edits import Edit
from nextpick.catalogue.renewal import edited_items
from nextpick.catalogue.stock import Stock
from nextpick.data.dataset import Dataset
from nextpick.data.ids import UNKNOWN
from nextpick.making.workspace import Workspace
from nextpick.rules import Rules, Scenario
from nextpick.stores.base import Attributes
from nextpick.users.ledger import Ledger
from nextpick.users.meaning import Meaning
from nextpick.users.traits import with_live_attributes
from nextpick.versions.origin import Origin


@dataclass(frozen=True)
class Material:
    data: Dataset
    """Every event, and attributes as files gave them. The version keeps this as its snapshot."""
    rules: Rules = field(default_factory=Rules)
    origin: Origin = field(default_factory=Origin)
    edits: Mapping[str, Edit] = field(default_factory=dict)
    user_attributes: Mapping[str, Attributes] = field(default_factory=dict)
    ledger: Ledger = field(default_factory=Ledger)
    matched: int = 0
    """How many live events were found among the exported rows, and so count once."""

    @cached_property
    def lessons(self) -> Dataset:
        """What the models learn from, in the same rows: positives, and attributes as edited."""
        data, ignored = self.data, self.data.items.ids.rows(self.rules.catalogue.ignore)
        events = Meaning.of(self.rules).positives(data.events, ignored[ignored != UNKNOWN])
        if events is data.events and not self.edits and not self.user_attributes:
            return data
        users = with_live_attributes(data.users, self.user_attributes)
        return replace(
            data, users=users, items=edited_items(data.listing, self.edits), events=events
        )

    def check_scenarios(self, scenarios: Mapping[str, Scenario]) -> None:
        """Workers would refuse a version whose catalogue lacks what a scenario needs."""
        if scenarios:
            rules = self.rules.catalogue
            catalogue = Catalogue.of(self.data.listing, None, rules.attributes).edited(self.edits)
            check_scenarios(scenarios, Stock(catalogue, rules))

    def save(self, workspace: Workspace) -> None:
        if self.lessons is not self.data:
            self.lessons.save(workspace.own_lessons)
        self.data.save(workspace.draft.data)
        self.rules.save(workspace.draft.rules)
        self.origin.save(workspace.draft.origin)
