"""What a version is made from: the training input, and the vocabularies of its items."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from nextpick.catalogue.catalogue import Catalogue
from nextpick.catalogue.edits import StoredEdit
from nextpick.catalogue.eligibility import Eligibility
from nextpick.catalogue.merge import apply_item_edits
from nextpick.catalogue.parents import LearnedProducts
from nextpick.catalogue.products import Products
from nextpick.config.rules import Scenario, SiteRules
from nextpick.data.arrays import load_arrays, save_arrays
from nextpick.data.attributes import AttributeTable
from nextpick.data.dataset import Dataset
from nextpick.data.encoders import FieldEncoder
from nextpick.data.features import TokenFeatures, Vocabulary, VocabularyScope
from nextpick.data.ids import UNKNOWN
from nextpick.recommender.options import check_scenarios
from nextpick.registry.earlier_events import EarlierEvents
from nextpick.registry.feed_snapshot import FeedSnapshot
from nextpick.registry.layout import VersionLayout, Watermark
from nextpick.stages.products import (
    describe_products,
    learn_products,
    product_attributes,
    regroup_products,
    with_product_events,
)
from nextpick.stages.text_features import add_text_fields, with_text_vectors
from nextpick.stages.workspace import Workspace
from nextpick.storage.base import Attributes
from nextpick.users.event_meanings import EventMeanings
from nextpick.users.features import with_live_attributes
from nextpick.users.identity import IdentityLog
from nextpick.util.console import note

WORD_HASH_SIZE_FACTOR = 16
"""How many times more hash buckets words get in the vocabulary of all items.

Two rare words with one hash make their items look alike. No embedding table is learned for that
vocabulary, so more buckets cost little.
"""


@dataclass(frozen=True)
class TrainingInput:
    """Everything that a training run starts from: the data, the site's rules and live changes."""

    data: Dataset
    """The events, and attributes as files gave them. The version keeps this as its snapshot."""
    rules: SiteRules = field(default_factory=SiteRules)
    watermark: Watermark = field(default_factory=Watermark)
    """How much of the store and the archive `data` includes."""
    edits: Mapping[str, StoredEdit] = field(default_factory=dict)
    """The edits in the store, by item ID."""
    user_attributes: Mapping[str, Attributes] = field(default_factory=dict)
    """The attributes in the store, by user ID."""
    identity_log: IdentityLog = field(default_factory=IdentityLog)
    matched_live_events: int = 0
    """How many live events were found among the exported rows, and so count once."""
    reindexed: VersionLayout | None = None
    """For `nextpick index`: the version whose models are kept, and with them its products' rows."""
    feed: FeedSnapshot = field(default_factory=FeedSnapshot)
    """The store's feed up to the watermark."""
    earlier: EarlierEvents | None = None
    """What is kept of the events before the window, if that has cut any."""

    @cached_property
    def products(self) -> Products | None:
        """How the items are grouped, or None if `parent_id` is an ordinary attribute."""
        if self.reindexed is None:
            return learn_products(self.positives, self.edits, self.rules.catalogue.variants)
        learned = LearnedProducts.load(self.reindexed.products)
        return None if learned is None else regroup_products(learned, self.positives, self.edits)

    @property
    def learned_products(self) -> LearnedProducts | None:
        """What the version stores of `products`."""
        return None if self.products is None else self.products.learned

    @cached_property
    def training_data(self) -> Dataset:
        """What the models learn from: `positives`, with the events on products' representatives."""
        if self.products is None or not self.products.is_in_use:
            return self.positives
        return with_product_events(self.positives, self.products)

    @cached_property
    def model_input(self) -> Dataset:
        """`training_data`, in which a representative has the attributes of its whole product."""
        data = self.training_data
        if self.products is None or not self.products.is_in_use:
            return data
        return replace(data, items=product_attributes(data.items, self.products))

    @cached_property
    def positives(self) -> Dataset:
        """The positive events, and the attributes with live edits.

        Users and items have the same rows as in `data`. If nothing differs, this is `data` itself.
        """
        data = self.data
        ignored_items = data.items.ids.rows(self.rules.catalogue.ignored_ids)
        ignored_items = ignored_items[ignored_items != UNKNOWN]
        meanings = EventMeanings.from_rules(self.rules)
        positives = meanings.select_positives(data.events, ignored_items)
        if positives is data.events and not self.edits and not self.user_attributes:
            return data
        users = with_live_attributes(data.users, self.user_attributes)
        items = apply_item_edits(data.item_snapshot, self.edits)
        return replace(data, users=users, items=items, events=positives)

    def check_scenarios(self, scenarios: Mapping[str, Scenario]) -> None:
        """Raise an error if the catalogue lacks something that a scenario needs.

        Workers would refuse such a version, so it is better not to train it.
        """
        if not scenarios:
            return
        rules = self.rules.catalogue
        catalogue = Catalogue.from_snapshot(self.data.item_snapshot, None, rules.attributes)
        catalogue = catalogue.with_edits(self.edits)
        check_scenarios(scenarios, Eligibility(catalogue, rules))

    def save(self, workspace: Workspace) -> None:
        """Write the data, the rules and the watermark to the workspace, for the stages to read."""
        represented_count = 0
        if self.products is not None:
            self.products.learned.save(workspace.draft.products)
            if self.products.is_in_use:
                note(describe_products(self.products))
                represented_count = int((~self.products.is_representative).sum())
        if represented_count or self.reindexed is not None:
            with workspace.edit_metadata() as metadata:
                metadata.represented_items = represented_count
        if self.model_input is not self.data:
            self.model_input.save(workspace.training_data_folder)
        self.data.save(workspace.draft.data)
        self.feed.save(workspace.draft.feed)
        if self.earlier is not None:
            self.earlier.save(workspace.draft.earlier_events)
        self.rules.save(workspace.draft.rules)
        self.watermark.save(workspace.draft.watermark)


def fit_vocabularies(draft: VersionLayout, data: Dataset) -> None:
    """Fit and save the draft's two vocabularies of item attributes.

    The trained one covers the items that have events, and the full one covers every item.
    """
    trained = Vocabulary.fit(data.items, np.arange(data.active_item_count))
    full = trained
    if data.active_item_count < len(data.items):
        full = Vocabulary.fit(data.items, np.arange(len(data.items)))
    full = Vocabulary(fields=tuple(_with_more_word_hashes(encoder) for encoder in full.fields))
    trained.save(draft.item_vocabulary(VocabularyScope.LEARNED))
    full.save(draft.item_vocabulary(VocabularyScope.ALL))
    add_text_fields(draft, data)


def encode_item_features(
    workspace: Workspace, items: AttributeTable
) -> dict[VocabularyScope, TokenFeatures]:
    """Return the items' tokens under each of the draft's vocabularies.

    They are encoded once in a run, and cached in the workspace for its later stages.
    """
    trained = Vocabulary.load(workspace.draft.item_vocabulary(VocabularyScope.LEARNED))
    full = Vocabulary.load(workspace.draft.item_vocabulary(VocabularyScope.ALL))
    trained_folder = workspace.root / "features-learned"
    full_folder = workspace.root / "features-all"
    if full.model_dump() == trained.model_dump():
        full_folder = trained_folder
    if not full_folder.exists():
        items = with_text_vectors(workspace.draft, items)
    return {
        VocabularyScope.LEARNED: _load_or_encode(trained_folder, trained, items),
        VocabularyScope.ALL: _load_or_encode(full_folder, full, items),
    }


def _with_more_word_hashes(encoder: FieldEncoder) -> FieldEncoder:
    if encoder.encoding != "words":
        return encoder
    return encoder.model_copy(update={"size": WORD_HASH_SIZE_FACTOR * encoder.size})


def _load_or_encode(folder: Path, vocabulary: Vocabulary, items: AttributeTable) -> TokenFeatures:
    """Load the features cached in a folder, encoding and saving them first if it does not exist."""
    if not folder.exists():
        features = vocabulary.encode(items)
        fields = vars(features) | {"token_count": np.array([features.token_count])}
        save_arrays(folder, **fields)
    arrays = load_arrays(folder)
    token_count = int(arrays.pop("token_count")[0])
    return TokenFeatures(token_count=token_count, **arrays)
