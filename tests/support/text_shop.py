"""The made-up shop with titles that only a text model can tell the aisle from, and such a model.

Every title is a word of its own. The model gives the words of one aisle nearly the same vector.
"""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tests.support import shop

DIMENSIONS = 12
WORDS_PER_AISLE = 60
SPECIAL_TOKENS = ["[UNK]", "[CLS]"]


def word(aisle, number):
    return f"w{aisle}x{number}"


WORDS = [word(aisle, n) for aisle in range(shop.AISLES) for n in range(WORDS_PER_AISLE)]
TOKENS = {text: token for token, text in enumerate([*SPECIAL_TOKENS, *WORDS, "a", "."])}


def token_vectors(seed=0):
    rng = np.random.default_rng(seed)
    vectors = 0.1 * rng.normal(size=(len(TOKENS), DIMENSIONS))
    for text in WORDS:
        vectors[TOKENS[text], int(text[1])] += 1
    return vectors.astype(np.float32)


def write_model(folder, seed=0, output="last_hidden_state", configs=None):
    """A graph that looks each token's vector up. `configs` has more JSON files, by name."""
    nodes = [helper.make_node("Gather", ["table", "input_ids"], ["tokens"])]
    if output == "sentence_embedding":
        nodes.append(helper.make_node("ReduceMin", ["tokens"], [output], axes=[1], keepdims=0))
    else:
        nodes.append(helper.make_node("Identity", ["tokens"], [output]))
    graph = helper.make_graph(
        nodes,
        "encoder",
        [helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["texts", "length"])],
        [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)],
        [numpy_helper.from_array(token_vectors(seed), "table")],
    )
    (folder / "onnx").mkdir(parents=True, exist_ok=True)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    onnx.save(model, folder / "onnx" / "model.onnx")
    for name, content in {"tokenizer.json": _tokenizer(), **(configs or {})}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return str(folder)


def _tokenizer():
    start = {"SpecialToken": {"id": "[CLS]", "type_id": 0}}
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    return {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [start, first],
            "pair": [start, first, second],
            "special_tokens": {"[CLS]": {"id": "[CLS]", "ids": [1], "tokens": ["[CLS]"]}},
        },
        "model": {"type": "WordLevel", "vocab": TOKENS, "unk_token": "[UNK]"},
    }


def items():
    return [
        (shop.item_id(aisle, place), word(aisle, place))
        for aisle in range(shop.AISLES)
        for place in range(shop.AISLE_LENGTH)
    ]


def write_items(folder, rows=None):
    return shop.write_csv(folder / "items.csv", ["item", "title"], rows or items())


def write_events(folder):
    return shop.write_csv(folder / "events.csv", ["user", "item", "timestamp"], shop.events())
