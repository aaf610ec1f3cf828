"""Finding the column of item vectors that `eges.start_from` names."""

from nextpick.data.attributes import AttributeTable, VectorColumn
from nextpick.errors import InputError


def pretrained_column(items: AttributeTable, name: str) -> VectorColumn:
    column = items.columns.get(name)
    if isinstance(column, VectorColumn):
        return column
    cause = (
        f"is read as {column.kind}, not as vectors" if column else "is no attribute of the items"
    )
    names = ", ".join(repr(each) for each, kind in items.kinds.items() if kind == "vector")
    cure = f"Name one of {names}" if names else "Give --items a file with a column of vectors"
    raise InputError(f"Bad setting: eges.start_from: {name!r} {cause}. {cure}, or leave it unset.")
