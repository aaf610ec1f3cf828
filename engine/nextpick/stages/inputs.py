"""What a version is made from: the training input, and the vocabularies of its items."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from nextpick.catalogue.catalogue import Catalogue
from nextpick.catalogue.edits import StoredEdit
from nextpick.catalogue.eligibility import Eligibility
from nextpick.catalogue.merge import apply_item_edits
from nextpick.config.rules import Scenario, SiteRules
from nextpick.data.arrays import load_arrays, save_arrays
from nextpick.data.attributes import AttributeTable
from nextpick.data.dataset import Dataset
from nextpick.data.encoders import FieldEncoder
from nextpick.data.features import TokenFeatures, Vocabulary
from nextpick.data.ids import UNKNOWN
from nextpick.recommender.options import check_scenarios
from nextpick.registry.layout import VersionLayout, Watermark
from nextpick.stages.workspace import Workspace
from nextpick.storage.base import Attributes
from nextpick.users.event_meanings import EventMeanings
from nextpick.users.features import with_live_attributes
from nextpick.users.identity import IdentityLog

WORD_HASH_SIZE_FACTOR = 16
"""Two rare words with one hash make their items look alike. Where no table is learned, more
hashes cost little."""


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


def fit_vocabularies(draft: VersionLayout, data: Dataset) -> None:
    learned = whole = Vocabulary.fit(data.items, np.arange(data.active_item_count))
    if data.active_item_count < len(data.items):
        whole = Vocabulary.fit(data.items, np.arange(len(data.items)))
    learned.save(draft.item_vocabulary(False))
    Vocabulary(fields=tuple(map(_roomy, whole.fields))).save(draft.item_vocabulary(True))


def _roomy(field: FieldEncoder) -> FieldEncoder:
    if field.encoding != "words":
        return field
    return field.model_copy(update={"size": WORD_HASH_SIZE_FACTOR * field.size})


def encode_item_features(workspace: Workspace, items: AttributeTable) -> dict[bool, TokenFeatures]:
    """They are made once in a run, and kept for its later stages."""
    words = {each: Vocabulary.load(workspace.draft.item_vocabulary(each)) for each in (False, True)}
    features = {}
    for each, vocabulary in words.items():
        alike = vocabulary.model_dump() == words[False].model_dump()
        if not (folder := workspace.root / f"features-{'learned' if alike else 'all'}").exists():
            made = vocabulary.encode(items)
            save_arrays(folder, **vars(made) | {"token_count": np.array([made.token_count])})
        arrays = load_arrays(folder)
        features[each] = TokenFeatures(token_count=int(arrays.pop("token_count")[0]), **arrays)
    return features
