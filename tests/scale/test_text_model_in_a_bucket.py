from nextpick.data.text_vectors import TextModel
from nextpick.registry.registry import Registry
from nextpick.registry.text_models import load_text_model, prune_text_models, store_text_model
from nextpick.text.files import copy_model_files, model_checksum
from tests.support import text_shop


def test_another_machine_loads_the_model_that_one_has_stored(storage, tmp_path):
    url = storage.new_url()
    trainer, worker = (Registry(url, tmp_path / name).backend for name in "ab")
    source = text_shop.write_model(tmp_path / "source")

    def store():
        copy_model_files(source, tmp_path / "copy")
        checksum = model_checksum(tmp_path / "copy")
        store_text_model(trainer, tmp_path / "copy", checksum)
        return checksum

    model = TextModel(source=source, checksum=store(), dimensions=12, columns=("title",))
    assert load_text_model(worker, model).embed(["w3x0"]).argmax() == 3

    prune_text_models(worker)
    assert trainer.list_folders("text-models") == []
    store()  # The trainer's own copy must not pass for the bucket's.
    assert len(worker.list_folders("text-models")) == 1
