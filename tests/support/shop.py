"""A made-up shop with planted structure.

Items form aisles. Each user keeps to one aisle and mostly moves on to its next item, so the aisle
is there for any path to learn, and the order for those that read sequences. A user's `segment` and
an item's `aisle` attribute both give the aisle away.
"""

import csv

import numpy as np

from nextpick.data.attributes import AttributeTable, make_column
from nextpick.data.dataset import Dataset
from nextpick.data.events import SECOND, EventLog
from nextpick.data.ids import IdMap

AISLES, AISLE_LENGTH, USERS = 6, 30, 300
ITEMS = AISLES * AISLE_LENGTH
START = 1_700_000_000


def item_id(aisle, place):
    return f"a{aisle}-{place % AISLE_LENGTH}"


def aisle_of(item):
    return int(item[1])


def events(seed=0):
    """(user, item, epoch seconds), each user's in order."""
    rng, rows = np.random.default_rng(seed), []
    for user in range(USERS):
        moment = START + int(rng.integers(30 * 86_400))
        steps = rng.choice([1, 2], size=rng.integers(6, 13), p=[0.9, 0.1])
        for place in (rng.integers(AISLE_LENGTH) + np.cumsum(steps)).tolist():
            moment += int(rng.choice([40, 86_400], p=[0.8, 0.2]))
            rows.append((f"u{user}", item_id(user % AISLES, place), moment))
    return rows


def items():
    """With one item in each aisle that nobody has touched."""
    ids = [item_id(aisle, place) for aisle in range(AISLES) for place in range(AISLE_LENGTH)]
    ids += [f"a{aisle}-new" for aisle in range(AISLES)]
    return [(id_, f"aisle{aisle_of(id_)}", f"Product number {n}") for n, id_ in enumerate(ids)]


def users():
    """With one user in each segment who has done nothing."""
    names = [f"u{n}" for n in range(USERS)] + [f"new{n}" for n in range(AISLES)]
    return [(name, f"segment{n % AISLES}") for n, name in enumerate(names)]


def write_csv(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def write_files(folder, rows=None):
    """The arguments that name the shop's files."""
    return [
        write_csv(folder / "events.csv", ["user", "item", "timestamp"], rows or events()),
        "--items",
        write_csv(folder / "items.csv", ["item", "aisle", "title"], items()),
        "--users",
        write_csv(folder / "users.csv", ["user", "segment"], users()),
    ]


def table(rows, **kinds):
    ids, *columns = zip(*rows, strict=True)
    made = zip(kinds.items(), columns, strict=True)
    return AttributeTable(
        IdMap.from_ids(ids), {name: make_column(kind, cells) for (name, kind), cells in made}
    )


def dataset_of(rows, user_file=None, item_file=None, **log_fields):
    """From (user, item) or (user, item, epoch seconds)."""
    user_ids, item_ids, *times = zip(*rows, strict=True)
    known_users, known_items = (
        IdMap.from_ids(dict.fromkeys(user_ids)),
        IdMap.from_ids(dict.fromkeys(item_ids)),
    )
    micros = np.array(times[0]) * SECOND if times else None
    log = EventLog.from_rows(
        known_users.rows(user_ids), known_items.rows(item_ids), micros, **log_fields
    )
    return Dataset.build(list(known_users), list(known_items), log, user_file, item_file)


def dataset(rows=None):
    item_file = table(items(), aisle="category", title="text")
    return dataset_of(rows or events(), table(users(), segment="category"), item_file)
