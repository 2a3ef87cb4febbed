"""Samples for `model-harness add --samples`: the lines of `sentences.txt`, as tokens.

Copy this file, and name your model's own tokenizer: a folder, or a name on a model hub. It needs transformers.
"""

from pathlib import Path

from transformers import AutoTokenizer

TOKENIZER = "tokenizer"


def load_data():
    tokenizer = AutoTokenizer.from_pretrained(TOKENIZER)
    for sentence in Path("sentences.txt").read_text("utf-8").splitlines():
        # A model is compiled once for each length, so a few lengths are quicker than many. The mask marks the padding.
        yield tokenizer([sentence], padding=True, pad_to_multiple_of=8, truncation=True, return_tensors="np")
