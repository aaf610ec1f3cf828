import json
import tarfile

from nextpick.registry.manifest import MANIFEST_FILE, Manifest
from nextpick.registry.metadata import RunMetadata
from tests.lasting.specimen import SPECIMENS


def test_released_manifests_are_written_back_as_they_were(tmp_path):
    with tarfile.open(SPECIMENS / "1.tar.xz") as archive:
        files = [file for file in archive if file.name.endswith(MANIFEST_FILE)]
        texts = [archive.extractfile(file).read() for file in files]
    assert texts
    for text in texts:
        Manifest.parse(text, MANIFEST_FILE).write(tmp_path)
        written = json.loads((tmp_path / MANIFEST_FILE).read_bytes())
        assert written == json.loads(text) | {"checksum": Manifest.read(tmp_path).checksum}


def test_a_reindexed_copy_keeps_unknown_keys_and_nulls_but_not_the_gate():
    kept = {"later": [1], "data": {"first": None, "later": None}, "starting": False}
    metadata = RunMetadata.model_validate(kept | {"gate": {}, "seconds": {"fit": 1.0}})
    copy = metadata.copy_for_reindexing("base")
    assert copy.model_dump() == kept | {"reindexed_from": "base", "seconds": {}}


def test_a_default_that_is_changed_in_place_is_recorded_and_not_shared():
    metadata = RunMetadata()
    metadata.seconds["fit"] = 1.0
    metadata.data.catalogue = 3
    assert metadata.model_dump() == {"seconds": {"fit": 1.0}, "data": {"catalogue": 3}}
    assert RunMetadata().model_dump() == {}
