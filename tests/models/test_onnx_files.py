"""The reader that steps over large weights, against protobuf's own."""

import contextlib

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from helpers.folders import NEG, onnx_model
from hypothesis import given
from hypothesis import strategies as st

from harness.models.onnx.model import detach_weights
from harness.models.onnx.wire import parse_leaving_weights


@given(
    st.lists(st.tuples(st.sampled_from([0, 3, 600, 1025, 40_000]), st.sampled_from(["f4", "i1", "c16"])), max_size=4)
)
def test_every_weight_comes_back(tmp_path_factory, forms):
    weights = {f"w{n}": np.arange(n, n + size).astype(dtype) for n, (size, dtype) in enumerate(forms)}
    folder, model = tmp_path_factory.mktemp("model"), onnx_model(NEG, **weights)
    (folder / "m.onnx").write_bytes(data := model.SerializeToString())
    whole = detach_weights(parse_leaving_weights(memoryview(data), "m.onnx"), folder).whole()
    whole.graph.initializer.sort(key=lambda tensor: tensor.name)
    assert whole == model


@given(st.data())
def test_a_damaged_file_is_refused_or_read_as_protobuf_reads_it(data):
    sound = onnx_model(NEG, w=np.ones(2000, np.float32)).SerializeToString()
    cut = sound[: data.draw(st.integers(0, len(sound) - 1))]
    with contextlib.suppress(DecodeError):
        nodes = parse_leaving_weights(memoryview(cut), "m.onnx").graph.node
        assert nodes == onnx.ModelProto.FromString(cut).graph.node
