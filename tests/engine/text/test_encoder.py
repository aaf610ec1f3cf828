from pathlib import Path

import numpy as np
import pytest

from nextpick.errors import InputError
from nextpick.text.encoder import SentenceEncoder
from nextpick.text.files import copy_model_files
from tests.support.text_shop import TOKENS, token_vectors, write_model

TEXT = "w0x0 w1x0"
VECTORS = token_vectors()[[TOKENS[text] for text in ["[CLS]", *TEXT.split()]]]


def modules(*names):
    types = ["Transformer", "Pooling", *names]
    return {"modules.json": [{"type": f"sentence_transformers.models.{name}"} for name in types]}


def encoder_of(tmp_path, **model):
    copy_model_files(write_model(tmp_path / "source", **model), tmp_path / "copy")
    return SentenceEncoder(tmp_path / "copy")


def unit(vector):
    return vector / np.linalg.norm(vector)


@pytest.mark.parametrize(
    ("pooling", "expected"),
    [
        ({"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False}, VECTORS.mean(axis=0)),
        ({"pooling_mode_mean_tokens": False, "pooling_mode_cls_token": True}, VECTORS[0]),
        ({"pooling_mode_max_tokens": True}, VECTORS.max(axis=0)),
        ({"pooling_mode": "lasttoken"}, VECTORS[-1]),
    ],
)
@pytest.mark.parametrize("normalises", [False, True])
def test_pooling_and_normalisation_follow_the_config(tmp_path, pooling, expected, normalises):
    configs = modules(*["Normalize"] * normalises) | {"1_Pooling/config.json": pooling}
    (vector,) = encoder_of(tmp_path, configs=configs).embed([TEXT])
    np.testing.assert_allclose(vector, unit(expected) if normalises else expected, atol=1e-3)


def test_a_model_without_a_config_gets_the_normalised_mean_whatever_shares_the_batch(tmp_path):
    vectors = encoder_of(tmp_path).embed(["w3x1", TEXT, "w2x0 w2x1 w2x2", "w4x0 w5x0"])
    np.testing.assert_allclose(vectors[1], unit(VECTORS.mean(axis=0)), atol=1e-3)


def test_a_layer_after_the_pooling_has_to_be_in_the_graph(tmp_path):
    with pytest.raises(InputError, match="a pooling or a layer that nextpick does not compute"):
        encoder_of(tmp_path / "a", configs=modules("Dense"))
    encoder = encoder_of(tmp_path / "b", configs=modules("Dense"), output="sentence_embedding")
    np.testing.assert_allclose(encoder.embed([TEXT])[0], VECTORS.min(axis=0), atol=1e-3)


def test_the_config_cuts_a_long_text_and_lowers_its_case(tmp_path):
    configs = {"sentence_bert_config.json": {"max_seq_length": 3, "do_lower_case": True}}
    (vector,) = encoder_of(tmp_path, configs=configs).embed([TEXT.upper() + " w5x0" * 5000])
    np.testing.assert_allclose(vector, unit(VECTORS.mean(axis=0)), atol=1e-3)


def test_a_text_that_the_model_cannot_read_has_no_vector(tmp_path):
    vectors = encoder_of(tmp_path).embed(["", "กาน้ำชา", "one two w0x0", "one w0x0"])
    assert np.isnan(vectors).all(axis=1).tolist() == [True, True, True, False]


def test_only_the_graph_the_tokenizer_and_the_options_are_copied(tmp_path):
    encoder_of(tmp_path, configs={"modeling.py": "raise SystemExit"})
    copied = {path.name for path in (tmp_path / "copy").iterdir()}
    assert copied == {"model.onnx", "tokenizer.json", "options.json"}


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("onnx/model.onnx", None, "needs the files tokenizer.json and onnx/model.onnx"),
        ("onnx/model.onnx", "not a graph", "cannot be used"),
        ("tokenizer.json", "{", "Cannot read the config"),
        ("modules.json", "[1]", "Cannot read the config"),
    ],
)
def test_a_broken_model_is_explained(tmp_path, file, content, message):
    source = Path(write_model(tmp_path / "source"))
    (source / file).unlink(missing_ok=True)
    if content is not None:
        (source / file).write_text(content)

    def load():
        copy_model_files(str(source), tmp_path / "copy")
        SentenceEncoder(tmp_path / "copy")

    with pytest.raises(InputError, match=message):
        load()


def test_a_missing_folder_is_not_looked_for_on_the_hub(tmp_path):
    with pytest.raises(InputError, match="is no folder, and no name on the hub"):
        copy_model_files(str(tmp_path / "missing"), tmp_path / "copy")


def test_a_model_with_another_checksum_is_refused(tmp_path):
    checksum = encoder_of(tmp_path / "a").checksum
    assert encoder_of(tmp_path / "same").checksum == checksum
    encoder_of(tmp_path / "b", configs=modules())
    with pytest.raises(InputError, match="another text model"):
        SentenceEncoder(tmp_path / "b" / "copy", checksum=checksum)


@pytest.mark.slow
def test_a_model_from_the_hub_gives_the_vectors_of_sentence_transformers(tmp_path):
    try:
        copy_model_files("Xenova/all-MiniLM-L6-v2", tmp_path / "copy")
    except InputError as error:
        if "cannot be downloaded" not in str(error):
            raise
        pytest.skip(str(error))
    texts = ["This is an example sentence", "Teapot", "Kettle", "Bicycle chain", "tea " * 9000]
    example, teapot, kettle, chain, long = SentenceEncoder(tmp_path / "copy").embed(texts)
    np.testing.assert_allclose(example[:4], [0.0677, 0.0635, 0.0487, 0.0793], atol=3e-4)
    assert teapot @ kettle > teapot @ chain + 0.2
    assert long @ teapot > long @ chain
