"""The example loader for sentences, which needs transformers."""

import numpy as np
from helpers.folders import PROJECT, cli, onnx_text, write_files

MODEL = "g (int64[1,T] input_ids, int64[1,T] attention_mask) => (int64[1,T] y) { y = Mul (input_ids, attention_mask) }"


def test_sentences_become_samples_of_a_few_lengths(tmp_path):
    files = {
        "m.onnxtxt": onnx_text(MODEL),
        "sentences.txt": "word word\n" + "word " * 9,
        "tokenizer/vocab.txt": "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nword\n",
        "tokenizer/tokenizer_config.json": '{"tokenizer_class": "BertTokenizer"}',
    }
    words = "--samples", PROJECT / "examples/load_sentences.py", "--allow-code", "--target=onnxruntime"
    done = cli("add", "m.onnxtxt", "case", *words, cwd=write_files(tmp_path, files))
    assert done.returncode == 0, done.stderr
    short, long = (np.load(tmp_path / f"case/samples/{number}.npz")["y"].tolist() for number in (0, 1))
    assert short == [[2, 5, 5, 3, 0, 0, 0, 0]]
    assert long == [[2, *[5] * 9, 3, *[0] * 5]]
