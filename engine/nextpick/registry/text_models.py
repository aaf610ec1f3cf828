"""The text models in a registry. Each is kept once, under its checksum, for all versions.

A worker therefore needs neither the hub nor the trainer's folder, and a rollback finds its model.
"""

from contextlib import suppress
from pathlib import Path

from nextpick.data.text_vectors import TEXT_MODEL_FILE, TextModel
from nextpick.errors import InputError
from nextpick.registry.backend import RegistryBackend
from nextpick.registry.layout import VersionLayout
from nextpick.registry.metadata import RunMetadata
from nextpick.registry.publishing import seal_and_put
from nextpick.text.encoder import SentenceEncoder
from nextpick.text.files import require_text_extra

TEXT_MODELS_FOLDER = "text-models"
NAME_PREFIX = "0-"
"""The name of a sealed folder has to begin with a digit."""


def store_text_model(backend: RegistryBackend, folder: Path, checksum: str) -> None:
    """Move a model's files into the registry, unless it has them intact. Hold the training lock."""
    name = NAME_PREFIX + checksum
    if name in backend.list_folders(TEXT_MODELS_FOLDER):
        with suppress(InputError):
            backend.lock_folder(f"{TEXT_MODELS_FOLDER}/{name}")
            return
        backend.discard(f"{TEXT_MODELS_FOLDER}/{name}")
    seal_and_put(backend, folder, TEXT_MODELS_FOLDER, name, RunMetadata())


def load_text_model(
    backend: RegistryBackend, model: TextModel, threads: int = 1
) -> SentenceEncoder:
    """Load exactly the model that a version was trained with, or raise an InputError."""
    require_text_extra()
    name = f"{TEXT_MODELS_FOLDER}/{NAME_PREFIX}{model.checksum}"
    try:
        lock = backend.lock_folder(name)
    except InputError as error:
        raise InputError(
            f"{backend.url}/{name} is missing or damaged. "
            f"To restore it, run `nextpick index --text-model {model.source}`."
        ) from error
    return SentenceEncoder(lock.folder, threads, model.checksum)


def read_text_model(backend: RegistryBackend, version: str) -> TextModel | None:
    """Say which text model a version has, if any, without fetching its other files."""
    file = VersionLayout(Path("versions", version)).text / TEXT_MODEL_FILE
    try:
        return TextModel.model_validate_json(backend.read(str(file)))
    except (FileNotFoundError, ValueError):
        return None


def prune_text_models(backend: RegistryBackend) -> None:
    """Remove the text models that no version needs any more. Hold the training lock."""
    names = backend.list_folders(TEXT_MODELS_FOLDER)
    if not names:
        return
    models = [read_text_model(backend, version) for version in backend.list_folders("versions")]
    needed = {NAME_PREFIX + model.checksum for model in models if model is not None}
    for name in set(names) - needed:
        backend.discard(f"{TEXT_MODELS_FOLDER}/{name}")
