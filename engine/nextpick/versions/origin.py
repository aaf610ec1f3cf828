"""How much of the store a version holds."""

from nextpick.data.saving import JsonModel


class Watermark(JsonModel, frozen=True):
    position: int = 0
    """Its snapshot reflects the merges and erasures up to this position in the feed."""
    archive_part: int = 0
    """It holds the events of the archive's parts up to this one."""
    time: int = 0
    """When it began to read the store, in microseconds."""
    stand_in: str | None = None
    """How the IDs of sessions that stand in for a user begin."""
