"""Finding the column of item vectors that `eges.start_from` names."""

from nextpick.data.attributes import AttributeTable, VectorColumn
from nextpick.errors import InputError


def pretrained_column(items: AttributeTable, name: str) -> VectorColumn:
    """Return the vector column called `name`, or raise an InputError that lists those there are."""
    column = items.columns.get(name)
    if isinstance(column, VectorColumn):
        return column

    cause = "is no attribute of the items"
    if column:
        cause = f"is read as {column.kind}, not as vectors"
    vector_names = [repr(field) for field, kind in items.kinds.items() if kind == "vector"]
    hint = "Give --items a file with a column of vectors"
    if vector_names:
        hint = f"Name one of {', '.join(vector_names)}"
    raise InputError(f"Bad setting: eges.start_from: {name!r} {cause}. {hint}, or leave it unset.")
