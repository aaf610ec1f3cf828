"""Views and live engines in the test's own process."""

import numpy as np

from nextpick.answering.view import View
from nextpick.config import Settings
from nextpick.rules import Rules
from nextpick.versions.origin import Origin
from nextpick.versions.version import Version


def view_of(data, **settings):
    """Of a version that has a snapshot and no paths."""
    version = Version("test", data, np.arange(len(data.items)), {}, {}, Rules(), Origin(), {})
    return View.of(version, Settings(**settings))
