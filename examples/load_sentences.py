"""Samples for `model-harness add --samples`: the lines of `sentences.txt`, each as long as its tokens are.

Copy this file, and give it your model's own `tokenizer.json`. It needs the package `tokenizers`.
"""

from pathlib import Path

import numpy as np
from tokenizers import Tokenizer


def load_data():
    tokenizer = Tokenizer.from_file("tokenizer.json")
    # A model is compiled once for each length, so a few lengths are quicker than many. The mask marks the padding.
    tokenizer.enable_padding(pad_to_multiple_of=8)
    for sentence in Path("sentences.txt").read_text("utf-8").splitlines():
        tokens = tokenizer.encode(sentence)
        yield {
            "input_ids": np.array([tokens.ids]),
            "attention_mask": np.array([tokens.attention_mask]),
            "token_type_ids": np.array([tokens.type_ids]),
        }
