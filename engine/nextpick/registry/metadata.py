"""What a run records about the version that it makes. `RunMetadata` is the place to start.

The stages fill it in through `Workspace.edit_metadata`, and it is published in the manifest.

To add a field, declare it with a default, which is what older manifests will read as. Never change
the stored name or the type of a field: a manifest that does not fit these types counts as damaged.
An `alias` is the stored name of a field that has another name in Python.
"""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, SerializerFunctionWrapHandler, model_serializer

JsonObject = dict[str, Any]

MIN_COMPARABLE_PAIRS = 100
"""With fewer pairs in common, two exports can be compared only by their size."""


class MetadataRecord(BaseModel):
    """A part of the metadata, which is written back with exactly the keys that it was given.

    Unknown keys are kept, and fields that nobody recorded are left out. So `index` and scrubbing
    can copy the metadata of another release without changing it.
    """

    model_config = ConfigDict(
        extra="allow", validate_assignment=True, validate_by_name=True, serialize_by_alias=True
    )

    @model_serializer(mode="wrap")
    def _omit_unrecorded_fields(self, serialise: SerializerFunctionWrapHandler) -> JsonObject:
        document: JsonObject = serialise(self)
        for name, field in type(self).model_fields.items():
            # A default that was changed in place, such as a dict, is recorded but was never set.
            if name not in self.model_fields_set and getattr(self, name) == field.default:
                document.pop(field.alias or name, None)
        return document


class RecordedSettings(MetadataRecord):
    """The settings that shaped the version. Each path's own are kept too, under the path's name."""

    minutes: float | None = None
    """The time limit that the user set, if any."""
    steps: int | None = None
    """The limit on each model's training steps that the user set, if any."""
    seed: int = 0
    """The seed of every random choice. `index` uses it again."""
    ranker: bool = True
    """Whether a ranker was allowed."""
    exact_search_limit: int = 0
    """The largest number of items for which an index is exact."""
    seen: str = ""
    """The site's seen mode: whether lists "hide" or "allow" the items that a user has seen."""


class DataSummary(MetadataRecord):
    """The size and the period of the data that the models learned from."""

    events: int = 0
    """How many training events there are."""
    users: int = 0
    """How many users have a training event."""
    items: int = 0
    """How many items have a training event."""
    catalogue: int = 0
    """How many items the version knows, with or without events."""
    first: str | None = None
    """The ISO time of the first event, or None if the events have no times."""
    last: str | None = None
    """The ISO time of the last event, or None if the events have no times."""


class FusionSummary(MetadataRecord):
    """The tuned parameters of reciprocal rank fusion, which sums `weight / (c + rank)`."""

    weights: dict[str, float] = {}
    """Each path's weight."""
    c: float = 0.0
    """The constant that is added to each rank."""


class RankerSummary(MetadataRecord):
    """How a ranker did in cross-validation. With too few users to fit one, only `kept` is set."""

    kept: bool = False
    """Whether it beat the fusion, and so is served."""
    fused: float = 0.0
    """The NDCG@10 of the fusion alone."""
    ranked: float = 0.0
    """The NDCG@10 with the ranker."""
    trees: int = 0
    """How many trees a kept ranker has. That of a live pipeline has none."""
    paths: list[str] = []
    """The paths whose scores a kept ranker reads."""


class ModeValidation(MetadataRecord):
    """The validation results of one seen mode. `tune` writes them, and `rank` adds `ranker`."""

    users: int = 0
    """How many users the scores are measured on."""
    ndcg: dict[str, float] = Field(default={}, alias="ndcg@10")
    """The NDCG@10 of each path alone, and of their fusion under the name "rrf"."""
    fusion: FusionSummary = FusionSummary()
    """The fusion that was tuned."""
    ranker: RankerSummary = RankerSummary()
    """The ranker that was tried, if the settings allow one."""

    @property
    def fused_ndcg(self) -> float:
        """The NDCG@10 of the fusion, before any ranker."""
        return self.ndcg["rrf"]

    @property
    def served_ndcg(self) -> float:
        """The NDCG@10 with the ranker if it was kept, and otherwise of the fusion."""
        return self.ranker.ranked if self.ranker.kept else self.fused_ndcg


class Validation(MetadataRecord):
    """How the version scored on held-out events, before it caught up on them."""

    split: str = "none"
    """The name of the split that held the events out, or "none" in a cold start."""
    events: int = 0
    """How many events were held out."""
    modes: dict[str, ModeValidation] = {}
    """The results of each seen mode that had enough cases, with the site's mode first."""
    short_history_share: float = 0.0
    """The share of the site's mode's cases that follow three events or fewer."""
    live_cases: int = 0
    """How many cases a replay of those events has. At 0, the version has no live pipeline."""
    live: ModeValidation = ModeValidation()
    """The live pipeline's results, on a replay that includes new visitors' first events."""
    similar: dict[str, ModeValidation] = {}
    """The results of each task of /similar that had enough held-out orders or visits."""

    @property
    def trained_mode(self) -> ModeValidation | None:
        """The results of the mode that the version was trained for, or None if there are none."""
        return next(iter(self.modes.values()), None)

    @property
    def served_ndcg(self) -> float | None:
        """The NDCG@10 of the lists as they are served, or None if there is none."""
        mode = self.trained_mode
        return None if mode is None else mode.served_ndcg

    @property
    def live_ndcg(self) -> float | None:
        """The NDCG@10 of the live pipeline on its replay, or None if there is none."""
        return self.live.served_ndcg if self.live.ndcg else None


class IndexSummary(MetadataRecord):
    """One path's vector index. Only an IVF index has `lists`, `probes` and `refine_factor`."""

    kind: str = "exact"
    """Either "exact" or "ivf"."""
    items: int = 0
    """How many items it holds."""
    lists: int = 0
    """How many inverted lists it has."""
    probes: int = 0
    """How many of them a search scans."""
    refine_factor: int = Field(default=1, alias="spare")
    """How many times the wanted number of candidates a search returns, to be scored exactly."""
    recall: float = 1.0
    """The share of exact search's best 100 items that it finds."""


class ComparedCounts(MetadataRecord):
    """The same thing, counted in the run's data and in the live version's."""

    candidate: int = 0
    """The run's count."""
    live: int = 0
    """The live version's count."""


class ScoreComparison(MetadataRecord):
    """The NDCG@10 of the run's draft and of the live version, on events that neither learned."""

    users: int = 0
    """How many users both were scored on."""
    candidate: float = 0.0
    """The draft's mean score."""
    live: float = 0.0
    """The live version's mean score."""
    change: float = 0.0
    """The draft's gain, as a share of the live version's score. A loss is negative."""
    interval: list[float] = [0.0, 0.0]
    """The low and the high end of that change's 95% interval."""


class GateFindings(MetadataRecord):
    """What the promotion gate measured and decided. A *pair* is a distinct user-item pair."""

    # `build_verdict` writes these at the end of the run.
    verdict: str = ""
    """One of "passed", "refused", or "forced" if only --force kept it from being refused."""
    reasons: list[str] = []
    """Why the version was refused, or would have been, in sentences for the user."""
    accepted: str | None = None
    """Why the version passed in spite of such reasons, if it did."""

    # `GateBaseline.prepare` writes these before training.
    against: str = ""
    """The name of the live version that the run was compared with."""
    events: ComparedCounts = ComparedCounts()
    """How many training events each side has."""
    live_validation: float | None = None
    """The live version's NDCG@10 on its own validation events."""
    missing_pairs: float = 0.0
    """The share of the live version's expected pairs that the run lacks."""
    pairs: ComparedCounts | None = None
    """How many pairs each side has."""
    comparable: int | None = None
    """How many of the `exported` pairs are expected in the run's events."""
    exported: int = 0
    """How many of the live version's pairs came from a file."""
    size_in_period: float | None = None
    """The run's pairs over the live version's, in the time that both cover, if there is any."""
    period_length: float = 1.0
    """The length of the run's period over that of the live version's."""
    history_length: float = 1.0
    """The median user's number of items in the run, over that in the live version."""
    explained_by: str | None = None
    """A harmless cause of the missing pairs, if one was found."""

    # The stages `compare`, `equalise` and `recheck` write these.
    skipped: str | None = None
    """Why there is no `comparison`."""
    comparison: ScoreComparison | None = None
    """Both versions' scores on the same events."""
    head_start: int = 0
    """How many of the run's held-out events the live version has learned."""
    equalised: bool = Field(default=False, alias="levelled")
    """Whether the draft learned those events too before the final comparison."""
    overlap: float = 1.0
    """The share of the draft's listed items that stayed near the top when it caught up."""

    # `GateBaseline.decide_verdict` writes these after training.
    beats_popular: bool = False
    """Whether the run leads `popular` by a fair share of the live version's lead."""
    follows_bad_export: bool = False
    """Whether the run before this one was refused for its data."""
    streak: JsonObject | None = None
    """The `RefusalStreak` up to this run, if there were reasons to refuse it."""

    @property
    def is_comparable(self) -> bool:
        """Whether the two exports have enough time in common for missing pairs to show."""
        if self.comparable is None:
            return True
        return self.comparable >= min(MIN_COMPARABLE_PAIRS, self.exported / 2)

    @property
    def skipped_checks(self) -> list[str]:
        """Those of the checks "pairs", "scores" and "catch_up" that could not be made."""
        was_made = {
            "pairs": self.is_comparable,
            "scores": self.comparison is not None,
            "catch_up": "overlap" in self.model_fields_set,
        }
        return [check for check, made in was_made.items() if not made]


class RunMetadata(MetadataRecord):
    """Everything that a manifest says about how its version was made. A catalogue's is empty."""

    # `train` writes these before the first stage.
    release: str = Field(default="", alias="nextpick")
    """The release of nextpick that trained the models."""
    config: RecordedSettings = RecordedSettings()
    """The settings that the run had."""
    data: DataSummary = DataSummary()
    """What the models learned from. `read_items` brings its `catalogue` up to date."""
    represented_items: int = 0
    """How many items are product variants that the models know under another item's row."""
    is_cold_start: bool = Field(default=False, alias="starting")
    """Whether there were so few events that only the paths that need none were fitted."""
    trained: str = ""
    """The ISO time at which training began. Reindexing keeps it."""
    columns: dict[str, str] = {}
    """The name of the export's column for each role, such as "user" or "time"."""
    from_files: bool = True
    """Whether the run read an export, rather than continuing from the live version's data."""
    demo: bool = False
    """Whether the data is that of `nextpick demo`, which may therefore replace the version."""

    # The promotion gate writes these. A first version has neither, and a reindexed one no `gate`.
    surges: list[JsonObject] | None = None
    """A `DataSurge` for each recent sudden growth of the data."""
    gate: GateFindings | None = None
    """The gate's measurements and its verdict."""

    # The stages write these.
    schedule: JsonObject = Field(default={}, alias="timetable")
    """From `count`: the `StageSchedule` by which the stages share the run's time."""
    training: dict[str, JsonObject] = {}
    """From `count` and `fit`: each path's account of its training, such as its curve."""
    validation: Validation = Validation()
    """From `count`, `tune` and `rank`: the split, and the scores on its held-out events."""
    indexes: dict[str, IndexSummary] = {}
    """From `index`: the index of each path that searches vectors."""
    catch_up: dict[str, JsonObject] = {}
    """From `catch_up`: each path's own account of learning the held-out events."""
    seconds: dict[str, float] = {}
    """From the `StageRunner`: how long each stage took, summed if it ran more than once."""

    # `nextpick index` writes these into its copy of the live version's metadata.
    reindexed_from: str | None = None
    """The name of the version that this one is a copy of."""
    item_losses: list[str] = []
    """From `read_items`: the columns and rows that the items file has lost."""

    @property
    def has_visitor_guests(self) -> bool:
        """Whether guests are named after visitors' IDs, which the API may know, and not orders'."""
        return self.columns.get("session") not in (None, self.columns.get("order"))

    def require_gate(self) -> GateFindings:
        """Return the gate's findings, for code that runs only if the run has a gate."""
        assert self.gate is not None
        return self.gate

    def copy_for_reindexing(self, version: str) -> Self:
        """Return the metadata that a reindexed copy of the named version starts with."""
        document = self.model_dump(exclude={"gate"})
        return self.model_validate(document | {"reindexed_from": version, "seconds": {}})
