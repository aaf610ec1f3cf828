"""What a version is made from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from nextpick.catalogue.catalogue import Catalogue
from nextpick.catalogue.checking import check_scenarios
from nextpick.catalogue.edits import StoredEdit
from nextpick.catalogue.renewal import apply_item_edits
from nextpick.catalogue.stock import Eligibility
from nextpick.data.dataset import Dataset
from nextpick.data.ids import UNKNOWN
from nextpick.making.workspace import Workspace
from nextpick.rules import Scenario, SiteRules
from nextpick.stores.base import Attributes
from nextpick.users.ledger import IdentityLog
from nextpick.users.meaning import EventMeanings
from nextpick.users.traits import with_live_attributes
from nextpick.versions.origin import Watermark


@dataclass(frozen=True)
class TrainingInput:
    data: Dataset
    """Every event, and attributes as files gave them. The version keeps this as its snapshot."""
    rules: SiteRules = field(default_factory=SiteRules)
    watermark: Watermark = field(default_factory=Watermark)
    edits: Mapping[str, StoredEdit] = field(default_factory=dict)
    user_attributes: Mapping[str, Attributes] = field(default_factory=dict)
    identity_log: IdentityLog = field(default_factory=IdentityLog)
    matched_live_events: int = 0
    """How many live events were found among the exported rows, and so count once."""

    @cached_property
    def training_data(self) -> Dataset:
        """What the models learn from, in the same rows: positives, and attributes as edited."""
        data, ignored = self.data, self.data.items.ids.rows(self.rules.catalogue.ignore)
        events = EventMeanings.from_rules(self.rules).select_positives(
            data.events, ignored[ignored != UNKNOWN]
        )
        if events is data.events and not self.edits and not self.user_attributes:
            return data
        users = with_live_attributes(data.users, self.user_attributes)
        return replace(
            data, users=users, items=apply_item_edits(data.item_snapshot, self.edits), events=events
        )

    def check_scenarios(self, scenarios: Mapping[str, Scenario]) -> None:
        """Workers would refuse a version whose catalogue lacks what a scenario needs."""
        if scenarios:
            rules = self.rules.catalogue
            catalogue = Catalogue.from_snapshot(
                self.data.item_snapshot, None, rules.attributes
            ).with_edits(self.edits)
            check_scenarios(scenarios, Eligibility(catalogue, rules))

    def save(self, workspace: Workspace) -> None:
        if self.training_data is not self.data:
            self.training_data.save(workspace.training_data_folder)
        self.data.save(workspace.draft.data)
        self.rules.save(workspace.draft.rules)
        self.watermark.save(workspace.draft.watermark)
