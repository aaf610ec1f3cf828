"""The three files of a text model as nextpick keeps it, and how they are made from a source.

A source is a folder, or a repository on the Hugging Face Hub, laid out as Sentence Transformers
or Transformers.js lay it out. Only its ONNX graph and some JSON files are read, so none of its code
is ever downloaded or run.
"""

import hashlib
import json
import re
import shutil
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from pydantic import PositiveInt

from nextpick.data.arrays import JsonModel
from nextpick.errors import InputError

GRAPH_FILE = "model.onnx"
TOKENIZER_FILE = "tokenizer.json"
OPTIONS_FILE = "options.json"

SOURCE_GRAPH_FILES = (f"onnx/{GRAPH_FILE}", GRAPH_FILE)
MODULES_FILE = "modules.json"
POOLING_FILE_PATTERN = "*Pooling/config.json"
SENTENCE_CONFIG_FILE = "sentence_bert_config.json"
TOKENIZER_CONFIG_FILE = "tokenizer_config.json"
DOWNLOADED_FILES = (
    *SOURCE_GRAPH_FILES,
    TOKENIZER_FILE,
    MODULES_FILE,
    POOLING_FILE_PATTERN,
    SENTENCE_CONFIG_FILE,
    TOKENIZER_CONFIG_FILE,
)

HUB_NAME_PATTERN = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>\S+))?")
TEXT_PACKAGES = ("tokenizers", "huggingface_hub")

MAX_TOKENS = 256
"""The start of a description says what the item is, and the cost grows with the length."""

Pooling = Literal["mean", "cls", "max", "lasttoken", "graph"]
"""How the tokens' vectors become one. With "graph", only the graph's own output will do."""

POOLING_BY_CONFIG_NAME: dict[str, Pooling] = {
    "mean": "mean",
    "mean_tokens": "mean",
    "cls": "cls",
    "cls_token": "cls",
    "max": "max",
    "max_tokens": "max",
    "lasttoken": "lasttoken",
}
PLAIN_MODULES = {"Transformer", "Pooling", "Normalize"}


class EncoderOptions(JsonModel, frozen=True):
    """What a model's own config says about embedding a text."""

    pooling: Pooling
    normalise: bool
    lower_case: bool
    max_tokens: PositiveInt
    unknown_token: int | None
    """The ID of the token that stands for anything outside the vocabulary, if there is one."""


def require_text_extra() -> None:
    """Raise an `InputError` unless the packages of the `text` extra are installed."""
    missing = [name for name in TEXT_PACKAGES if not find_spec(name)]
    if missing:
        raise InputError(
            f"A text model needs {', '.join(missing)}, which a plain install leaves out. "
            'Install nextpick with its `text` extra: pip install ".[text]".'
        )


def copy_model_files(source: str, target: Path) -> None:
    """Write a source's model to a new folder, downloading it first unless it is a folder."""
    folder = Path(source) if Path(source).is_dir() else _download(source)
    graphs = [folder / name for name in SOURCE_GRAPH_FILES if (folder / name).is_file()]
    if not graphs or not (folder / TOKENIZER_FILE).is_file():
        raise InputError(
            f"The text model {source} needs the files {TOKENIZER_FILE} and "
            f"{' or '.join(SOURCE_GRAPH_FILES)}. Choose a model that has been exported to ONNX."
        )
    try:
        options = _read_options(folder)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"Cannot read the config of the text model {source}: {error!r}") from error
    target.mkdir(parents=True)
    shutil.copyfile(graphs[0], target / GRAPH_FILE)
    shutil.copyfile(folder / TOKENIZER_FILE, target / TOKENIZER_FILE)
    options.save(target / OPTIONS_FILE)


def model_checksum(folder: Path) -> str:
    """Return one SHA-256 for the three files, which together decide every vector."""
    combined = hashlib.sha256()
    for name in (GRAPH_FILE, TOKENIZER_FILE, OPTIONS_FILE):
        with (folder / name).open("rb") as file:
            combined.update(hashlib.file_digest(file, "sha256").digest())
    return combined.hexdigest()


def _download(name: str) -> Path:
    """Download a model's files into the hub client's cache, and return their folder there."""
    match = HUB_NAME_PATTERN.fullmatch(name)
    if match is None:
        raise InputError(
            f"The text model {name} is no folder, and no name on the hub such as "
            "Xenova/all-MiniLM-L6-v2. Check --text-model."
        )
    from huggingface_hub import snapshot_download

    try:
        folder = snapshot_download(
            match["repository"], revision=match["revision"], allow_patterns=list(DOWNLOADED_FILES)
        )
    except Exception as error:  # The client's errors and its transport's have no common base.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"The text model {name} is no folder, and cannot be downloaded from the hub: {reason} "
            "Check the name and the connection, or give --text-model a folder."
        ) from error
    return Path(folder)


def _read_options(folder: Path) -> EncoderOptions:
    """Read a source's config. One that lists no modules gets the usual normalised mean."""
    modules = {module["type"].rpartition(".")[2] for module in _read_json(folder / MODULES_FILE)}
    sentence_config = _read_json(folder / SENTENCE_CONFIG_FILE)
    tokenizer = _read_json(folder / TOKENIZER_FILE)
    stated_length = (
        sentence_config.get("max_seq_length")
        or (tokenizer.get("truncation") or {}).get("max_length")
        or _read_json(folder / TOKENIZER_CONFIG_FILE).get("model_max_length")
    )
    return EncoderOptions(
        pooling=_read_pooling(folder) if modules <= PLAIN_MODULES else "graph",
        normalise="Normalize" in modules or not modules,
        lower_case=sentence_config.get("do_lower_case") or False,
        max_tokens=min(stated_length or MAX_TOKENS, MAX_TOKENS),
        unknown_token=_find_unknown_token(tokenizer["model"]),
    )


def _read_pooling(folder: Path) -> Pooling:
    """Read the pooling, which a config gives either by name or as a flag for each kind."""
    file = min(folder.glob(POOLING_FILE_PATTERN), default=None)
    if file is None:
        return "mean"
    config = _read_json(file)
    flagged = [
        key.removeprefix("pooling_mode_")
        for key, is_set in config.items()
        if key.startswith("pooling_mode_") and is_set
    ]
    named = config.get("pooling_mode") or flagged
    modes = [named] if isinstance(named, str) else named
    if len(modes) != 1:
        return "graph"
    return POOLING_BY_CONFIG_NAME.get(modes[0], "graph")


def _find_unknown_token(model: dict[str, Any]) -> int | None:
    """Unigram tokenizers give the token's ID, and the other kinds give its text."""
    token: int | None = model.get("unk_id")
    if token is None and model.get("unk_token"):
        token = model["vocab"].get(model["unk_token"])
    return token


def _read_json(file: Path) -> Any:
    return json.loads(file.read_bytes()) if file.is_file() else {}
