"""Looking through files for anything that is left of a user."""

import duckdb

from nextpick.data.ids import stable_hash


def files_with(folder, *texts):
    """The files that hold any of the texts, or its hash.

    The feed has a hash by design. So decimal digits count only in Parquet files, and a hash does
    not count in a version's table of merges and erasures.
    """
    found = []
    for file in sorted(path for path in folder.rglob("*") if path.is_file()):
        content = file.read_bytes()
        sought = [form for text in texts for form in _forms_of(text)]
        if file.match("feed/identity/*.npy"):
            sought = [text.encode() for text in texts]
        elif content.startswith(b"PAR1"):
            content = repr(duckdb.read_parquet(str(file)).fetchall()).encode()
            sought += [str(stable_hash(text)).encode() for text in texts]
        if any(form in content for form in sought):
            found.append(file.relative_to(folder).as_posix())
    return found


def _forms_of(text):
    hashed = stable_hash(text)
    return [text.encode(), *(hashed.to_bytes(8, order, signed=True) for order in ("little", "big"))]
