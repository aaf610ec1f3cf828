"""Giving a draft version the vectors of its items' texts, in `train`, `evaluate` and `index`.

Only texts are embedded for which neither the live version nor the home's cache has a vector.
"""

import math
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from filelock import FileLock
from threadpoolctl import threadpool_info

from nextpick.config.settings import Settings
from nextpick.data.dataset import Dataset
from nextpick.data.text_vectors import TextModel, TextVectors, choose_text_columns, hash_texts
from nextpick.errors import InputError
from nextpick.registry.layout import VersionLayout
from nextpick.registry.registry import Registry
from nextpick.registry.text_models import load_text_model, read_text_model, store_text_model
from nextpick.stages.workspace import Workspace
from nextpick.text.encoder import SentenceEncoder
from nextpick.text.files import copy_model_files, require_text_extra
from nextpick.util.console import note, track_progress, warn

NO_TEXT_MODEL = "none"
"""The value of `text_model` that stops a run from keeping the live version's text model."""

CACHE_FOLDER = "text-vectors"
"""Holds the last run's vectors in the home, so that a run that goes nowhere is not wasted."""

MAX_TIME_SHARE = 0.5
"""Embedding stops after this share of `--minutes`, so that the models get the rest."""

TEXTS_PER_CHUNK = 256


def embed_texts_for_training(
    workspace: Workspace,
    data: Dataset,
    settings: Settings,
    started: float,
    registry: Registry | None,
) -> None:
    """Embed the items' texts with the model that the settings name, or with the live version's.

    `started` is when the run's minutes began. An evaluation has no `registry`, and stores no model.
    """
    source = settings.text_model
    if source == NO_TEXT_MODEL:
        return
    live_model = None if registry is None else _read_live_model(registry)
    if source is None and live_model is None:
        return
    columns = choose_text_columns(data.items.kinds)
    if not columns:
        problem = "The items have no text attribute, such as a title, for the text model to read."
        if source is not None:
            raise InputError(f"{problem} Give --items a file with one, or unset --text-model.")
        warn(f"{problem} This version will have no text model.")
        return

    encoder = None
    if source is None:
        assert live_model is not None
        model = live_model.model_copy(update={"columns": columns})
    else:
        encoder = _open_source(source, workspace, registry, live_model)
        _store_if_copied(encoder, workspace, registry)
        model = TextModel(
            source=source, checksum=encoder.checksum, dimensions=encoder.dimensions, columns=columns
        )

    known = TextVectors.empty(model)
    if registry is not None and live_model is not None:
        known = known.merge(_load_live_vectors(registry))
    deadline = math.inf
    if settings.minutes is not None:
        deadline = started + MAX_TIME_SHARE * 60 * settings.minutes
    vectors = _complete(known, data, encoder, registry, settings.home, deadline)
    vectors.save(workspace.draft.text)


def embed_texts_for_indexing(workspace: Workspace, registry: Registry) -> None:
    """Embed the new and edited texts of a copied version, with the model that it was trained with.

    Its networks could not read another model's vectors, so the setting can only supply the files.
    """
    settings = workspace.plan.settings
    source = None if settings.text_model == NO_TEXT_MODEL else settings.text_model
    known = TextVectors.load(workspace.draft.text)
    if known is None:
        if source is not None:
            warn(f"The models were trained without a text model. Train again to use {source}.")
        return

    encoder = None
    if source is not None:
        named = _open_source(source, workspace, registry, known.model)
        if named.checksum == known.model.checksum:
            encoder = named
            _store_if_copied(encoder, workspace, registry)
        else:
            warn(
                f"The models were trained with another text model ({known.model.source}), which "
                f"`index` therefore keeps. Train again to use {source}."
            )
    data = workspace.training_data()
    vectors = _complete(known, data, encoder, registry, settings.home, deadline=math.inf)
    vectors.save(workspace.draft.text)


def _read_live_model(registry: Registry) -> TextModel | None:
    live_version = registry.live_version()
    return None if live_version is None else read_text_model(registry.backend, live_version)


def _load_live_vectors(registry: Registry) -> TextVectors | None:
    """Return the live version's vectors, or None if it is damaged, which must not stop a run."""
    with suppress(InputError):
        lock = registry.lock_version(registry.require_live_version())
        return lock.read(lambda folder: TextVectors.load(VersionLayout(folder).text))
    return None


def _open_source(
    source: str, workspace: Workspace, registry: Registry | None, live_model: TextModel | None
) -> SentenceEncoder:
    """Load a named model. The live version's is not downloaded again, so it cannot change."""
    require_text_extra()
    is_live_source = live_model is not None and live_model.source == source
    if registry is not None and live_model and is_live_source and not Path(source).is_dir():
        with suppress(InputError):
            return load_text_model(registry.backend, live_model, _thread_count())
    copy_model_files(source, workspace.text_model_folder)
    return SentenceEncoder(workspace.text_model_folder, _thread_count())


def _store_if_copied(
    encoder: SentenceEncoder, workspace: Workspace, registry: Registry | None
) -> None:
    """Give the registry the model's files, unless they have come from there."""
    if registry is not None and workspace.text_model_folder.exists():
        store_text_model(registry.backend, workspace.text_model_folder, encoder.checksum)


def _complete(
    known: TextVectors,
    data: Dataset,
    encoder: SentenceEncoder | None,
    registry: Registry | None,
    home: Path,
    deadline: float,
) -> TextVectors:
    """Return the vectors of the items' texts. Without an `encoder`, the registry's is loaded."""
    model = known.model
    texts = model.read_texts(data.items)
    hashes = hash_texts(texts)
    vectors = known.merge(_read_cache(home)).select(hashes)

    event_counts = np.bincount(data.events.items, minlength=len(texts))
    most_popular_first = np.argsort(-event_counts, kind="stable")
    lacking_rows = most_popular_first[~vectors.has(hashes[most_popular_first])]
    missing = list(dict.fromkeys(texts[row] for row in lacking_rows.tolist() if texts[row]))
    if not missing:
        return vectors

    if encoder is None:
        assert registry is not None
        try:
            encoder = load_text_model(registry.backend, model, _thread_count())
        except InputError as error:
            warn(f"{len(missing):,} new texts are left without vectors. {error}")
            return vectors
    vectors = vectors.merge(_embed(encoder, model, missing, deadline))
    _write_cache(home, vectors)
    return vectors


def _embed(
    encoder: SentenceEncoder, model: TextModel, texts: list[str], deadline: float
) -> TextVectors:
    """Embed the texts in order until the deadline, and warn of any that get no vector."""
    note(f"Embedding {len(texts):,} texts ({', '.join(model.columns)}) with {model.source}")
    chunks = []
    for index in track_progress(len(texts), "texts"):
        if index % TEXTS_PER_CHUNK == 0:
            if index and time.time() > deadline:
                warn(
                    f"Embedding has used its half of --minutes, so the {len(texts) - index:,} "
                    "least popular texts have no vectors yet. The next run goes on with them."
                )
                break
            chunks.append(encoder.embed(texts[index : index + TEXTS_PER_CHUNK]))

    vectors = np.concatenate(chunks)
    unreadable = np.flatnonzero(np.isnan(vectors[:, 0]))
    if len(unreadable):
        warn(
            f"{model.source} cannot read {len(unreadable):,} of the texts, such as "
            f"{texts[unreadable[0]][:40]!r}. For other languages, choose a multilingual model."
        )
    return TextVectors.from_texts(model, texts[: len(vectors)], vectors)


def _read_cache(home: Path) -> TextVectors | None:
    """Return None if there is no cache or it is damaged, since it can be computed again."""
    folder = home / CACHE_FOLDER
    if folder.exists():
        with suppress(OSError, ValueError, EOFError), FileLock(f"{folder}.lock"):
            return TextVectors.load(folder)
    return None


def _write_cache(home: Path, vectors: TextVectors) -> None:
    folder = home / CACHE_FOLDER
    try:
        home.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            vectors.save(folder)
    except OSError as error:
        warn(f"Cannot keep the texts' vectors in {folder}: {error}")


def _thread_count() -> int:
    """Use as many threads as NumPy does, which follows OMP_NUM_THREADS and the allowed cores."""
    return max((int(pool["num_threads"]) for pool in threadpool_info()), default=1)
