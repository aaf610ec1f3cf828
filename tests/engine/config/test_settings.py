import subprocess
import sys
from pathlib import Path

import pytest

from nextpick.errors import InputError
from nextpick.recall.paths.sasrec import SasrecSettings
from nextpick.settings_loader import load_settings


@pytest.fixture
def config(tmp_path):
    return tmp_path / "nextpick.toml"


def test_flags_beat_variables_which_beat_the_file(config, monkeypatch):
    config.write_text("port = 1\nseed = 1\nworkers = 1\n[sasrec]\nlayers = 5\nwindow = 5\n")
    for name in ("PORT", "SEED", "SASREC__WINDOW"):
        monkeypatch.setenv(f"NEXTPICK_{name}", "2")
    settings = load_settings(config, port=3, seed=None)
    assert (settings.port, settings.seed, settings.workers) == (3, 2, 1)
    sasrec = settings.path_settings("sasrec", SasrecSettings)
    assert (sasrec.window, sasrec.layers) == (2, 5)


def test_the_paths_are_not_imported_unless_their_sections_are_set(config):
    config.write_text("port = 1\n[trending]\nhalf_life_hours = 1\n")
    program = (
        "import pathlib, sys\n"
        "from nextpick.settings_loader import load_settings\n"
        "load_settings(pathlib.Path(sys.argv[1]))\n"
        "assert not {'numba', 'onnxruntime'} & sys.modules.keys()\n"
    )
    subprocess.run([sys.executable, "-c", program, config], check=True)


def test_a_file_saved_on_windows_is_read(config):
    config.write_bytes(b'\xef\xbb\xbfseen = "allow"\r\n')
    assert load_settings(config).seen == "allow"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prot = 80", "prot: there is no such setting"),
        ("_env_file = 'x'", "_env_file: there is no such setting"),
        ("[sasrec]\nlayer = 3", "sasrec.layer: there is no such setting"),
        ("[path_sections.sasrec]\nlayers = 3", "path_sections: there is no such setting"),
        ("port = 0\n[mf]\ndimensions = 0", "port: .*; mf.dimensions: "),
        ("minutes = nan", "minutes"),
        ("port = 70000", "port"),
        ("port 80", "not valid UTF-8 TOML"),
    ],
)
def test_a_wrong_file_is_refused_with_the_key(config, text, message):
    config.write_text(text)
    with pytest.raises(InputError, match=message):
        load_settings(config)


def test_a_missing_file_names_the_flag(config):
    with pytest.raises(InputError, match="--config"):
        load_settings(config)


@pytest.mark.usefixtures("default_timeouts")
def test_the_documented_defaults_are_the_defaults(config):
    page = (Path(__file__).parents[3] / "docs" / "commands.md").read_text()
    config.write_text(page.split("```toml")[1].split("```")[0])
    assert load_settings(config) == load_settings()


@pytest.mark.parametrize("page", ["operations", "public-key", "results", "site"])
def test_the_documented_examples_are_valid(config, page):
    text = (Path(__file__).parents[3] / "docs" / f"{page}.md").read_text()
    for block in text.split("```toml")[1:]:
        config.write_text(block.split("```")[0])
        assert load_settings(config).impressions == load_settings().impressions
