"""How much of the store a version holds."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel


class Origin(BaseModel, frozen=True):
    position: int = 0
    """Its snapshot reflects the merges and erasures up to this position in the feed."""
    archive_part: int = 0
    """It holds the events of the archive's parts up to this one."""
    time: int = 0
    """When it began to read the store, in microseconds."""
    stand_in: str | None = None
    """How the IDs of sessions that stand in for a user begin."""

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.model_validate_json(path.read_bytes())

    def save(self, path: Path) -> None:
        path.write_bytes(self.model_dump_json(indent=2).encode())
