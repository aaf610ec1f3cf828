import shutil

import pytest


def require_program(name, install_line):
    path = shutil.which(name)
    if path is None:
        pytest.skip(f"{name} is missing. Install it with: {install_line}")
    return path
