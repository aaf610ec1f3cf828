"""A sentence encoder: a tokenizer and an ONNX graph that turn each text into one vector."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nextpick.data.arrays import Array, Ints
from nextpick.errors import InputError
from nextpick.recall.onnx import open_session
from nextpick.recall.vectors import MIN_NORM
from nextpick.text.files import (
    GRAPH_FILE,
    OPTIONS_FILE,
    TOKENIZER_FILE,
    EncoderOptions,
    Pooling,
    model_checksum,
    require_text_extra,
)

SENTENCE_OUTPUT = "sentence_embedding"
"""The output of a graph that does its own pooling."""

MAX_BATCH_TOKENS = 1024
MAX_UNKNOWN_SHARE = 0.5
"""A text with more unknown tokens than this gets no vector, since all such texts look alike."""


class SentenceEncoder:
    """Embeds texts with the model in a folder that `copy_model_files` has written."""

    def __init__(self, folder: Path, threads: int = 1, checksum: str | None = None) -> None:
        """Load the model and try it. With `checksum`, any other model is refused unopened."""
        require_text_extra()
        from tokenizers import Tokenizer, Truncation

        self.checksum = model_checksum(folder)
        if checksum not in (None, self.checksum):
            raise InputError(f"{folder} holds another text model than the version's.")
        self.options = EncoderOptions.load(folder / OPTIONS_FILE)
        try:
            tokenizer = Tokenizer.from_file(folder / TOKENIZER_FILE)
            tokenizer.padding = None
            tokenizer.truncation = Truncation(self.options.max_tokens)
            self._tokenizer = tokenizer.compile()
            self._special_token_count = len(self._tokenise(""))
            self._session = open_session(folder / GRAPH_FILE, threads)
            longest_text = self._tokenise("a " * self.options.max_tokens)
            _, self.dimensions = self._run(np.array([longest_text])).shape
        except Exception as error:  # onnxruntime's errors have no common base.
            raise InputError(
                f"The text model cannot be used: {str(error).strip()} "
                "Choose a sentence encoder whose ONNX graph is one file."
            ) from error

    def embed(self, texts: Sequence[str]) -> Array:
        """Return [texts, dimensions] of float16, with NaN for a text that the model cannot read.

        Only texts of one length share a batch. No padding is then computed, or can affect a vector.
        """
        token_lists = [self._tokenise(text) for text in texts]
        indices_by_length: defaultdict[int, list[int]] = defaultdict(list)
        for index, tokens in enumerate(token_lists):
            if self._is_readable(tokens):
                indices_by_length[len(tokens)].append(index)

        vectors = np.full((len(texts), self.dimensions), np.nan, np.float16)
        for length, indices in indices_by_length.items():
            batch_size = MAX_BATCH_TOKENS // length
            for start in range(0, len(indices), batch_size):
                batch = indices[start : start + batch_size]
                vectors[batch] = self._run(np.array([token_lists[index] for index in batch]))
        vectors[~np.isfinite(vectors).all(axis=1)] = np.nan
        return vectors

    def _tokenise(self, text: str) -> list[int]:
        return self._tokenizer.encode(text.lower() if self.options.lower_case else text).ids

    def _is_readable(self, tokens: list[int]) -> bool:
        own_count = len(tokens) - self._special_token_count
        unknown_count = sum(token == self.options.unknown_token for token in tokens)
        return own_count > 0 and unknown_count <= MAX_UNKNOWN_SHARE * own_count

    def _run(self, tokens: Ints) -> Array:
        """Turn [texts, length] of tokens into [texts, dimensions]."""
        known_inputs = {
            "input_ids": tokens,
            "attention_mask": np.ones_like(tokens),
            "token_type_ids": np.zeros_like(tokens),
        }
        wanted = {node.name for node in self._session.get_inputs()}
        inputs = {name: array for name, array in known_inputs.items() if name in wanted}
        output_names = [node.name for node in self._session.get_outputs()]
        if SENTENCE_OUTPUT in output_names:
            (vectors,) = self._session.run([SENTENCE_OUTPUT], inputs)
        else:
            (token_vectors,) = self._session.run(output_names[:1], inputs)
            vectors = _pool(token_vectors, self.options.pooling)
        vectors = vectors.astype(np.float32)
        if self.options.normalise:
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=MIN_NORM)
        return np.asarray(vectors)


def _pool(token_vectors: Array, pooling: Pooling) -> Array:
    """Turn [texts, length, dimensions] into [texts, dimensions]."""
    if token_vectors.ndim != 3:
        raise ValueError("Its graph gives no vector for each token.")
    if pooling == "mean":
        return np.asarray(token_vectors.mean(axis=1))
    if pooling == "max":
        return np.asarray(token_vectors.max(axis=1))
    if pooling == "cls":
        return token_vectors[:, 0]
    if pooling == "lasttoken":
        return token_vectors[:, -1]
    raise ValueError(
        "Its config asks for a pooling or a layer that nextpick does not compute, "
        f"and its graph has no output {SENTENCE_OUTPUT}."
    )
