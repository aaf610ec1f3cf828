"""A pytest plugin that marks the slow tests, and starts the longest files first."""

import pytest

SLOW_FOLDERS = (
    "tests/deployment/",
    "tests/end_to_end/",
    "tests/faults/",
    "tests/scale/",
    "tests/service/browser/",
    "tests/service/console/",
    "tests/with_lightgbm/",
    "tests/with_torch/",
)
SLOW_FIXTURES = {"service", "cluster", "trained_news"}

# Files that need no `trained` home are among the first, so that nobody waits while it is trained.
LONGEST_FILES = (
    "tests/deployment/test_compose_commands.py",
    "tests/end_to_end/test_commands.py",
    "tests/end_to_end/test_evaluation.py",
    "tests/lasting/test_specimens.py",
    "tests/end_to_end/test_guide.py",
    "tests/faults/test_crashes.py",
    "tests/faults/test_bad_models.py",
    "tests/scale/test_torchrun.py",
    "tests/end_to_end/test_retraining.py",
    "tests/scale/test_bucket.py",
    "tests/scale/test_scrubbing_a_bucket.py",
)


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    """Mark the tests before `-m` chooses among them, and sort those that are left."""
    for item in items:
        if item.nodeid.startswith(SLOW_FOLDERS) or not SLOW_FIXTURES.isdisjoint(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    yield
    slow_files = {_file_of(item) for item in items if item.get_closest_marker("slow")}
    places = {file: place for place, file in enumerate(LONGEST_FILES)}
    items.sort(
        key=lambda item: (places.get(_file_of(item), len(places)), _file_of(item) not in slow_files)
    )


def _file_of(item):
    return item.nodeid.partition("::")[0]
