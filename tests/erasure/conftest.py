from tests.live.conftest import open_site, quick_train  # noqa: F401
