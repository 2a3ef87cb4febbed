"""The nights on which something has changed: new weights, new dims, and very large weights."""

import shutil
import statistics
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.measure import BASELINE, Bench, show, timed

LENGTHS, LAYERS, WIDTH, ROUNDS = (16, 64, 128), 9, 8192, 7


def main(bench: Bench) -> None:
    rows = [*_new_weights(bench), *_new_dims(bench), _large_weights(bench), _one_small_case(bench)]
    show(["work", "measured", "ratio"], rows)


def _new_weights(bench: Bench) -> list[list[str]]:
    root, options = bench.new_folder(), ("--target=llvm-fast", "--cache-dir", bench.new_folder())
    for name in ("resnet50", "densenet121"):
        shutil.copytree(bench.suite("nets") / name, root / name)
    cold = bench.run(root, *options).seconds
    rng = np.random.default_rng(1)
    for path in root.glob("*/model.onnx"):
        model = onnx.load(path)
        for tensor in (t for t in model.graph.initializer if t.data_type == onnx.TensorProto.FLOAT):
            values = numpy_helper.to_array(tensor)
            tensor.raw_data = (values * rng.uniform(0.99, 1.01, values.shape)).astype(np.float32).tobytes()
            tensor.ClearField("float_data")
        onnx.save(model, path)
    timed("-m", "harness", "record", root, "--tolerance=1e-6")
    again = bench.run(root, *options, "--tolerance=1e-4").seconds
    return [
        [
            "ResNet-50 and DenseNet-121 with new weights, against their cold run",
            f"{again:.1f} s, {cold:.1f} s",
            f"{cold / again:.1f}x",
        ]
    ]


def _new_dims(bench: Bench) -> list[list[str]]:
    root, cache, model = bench.new_folder(), bench.new_folder(), bench.suite("nets") / "minilm/model.onnx"
    seconds = []
    for length in LENGTHS:
        case = root / str(length)
        timed("-m", "harness", "add", model, case, "--link", f"--dims=input_ids=1x{length}", "--target=onnxruntime")
        seconds.append(bench.run(case, "--target=llvm", "--target=llvm-fast", "--cache-dir", cache).seconds)
    size, weights = (sum(path.lstat().st_size for path in paths) for paths in (cache.rglob("*"), [model]))
    return [
        [
            "cache for MiniLM at 3 lengths on 2 targets, against the model",
            f"{size / 1e6:.0f} MB, {weights / 1e6:.0f} MB",
            f"{size / weights:.2f}x",
        ]
    ]


def _large_weights(bench: Bench) -> list[str]:
    case = bench.new_folder()
    _write_matmuls(case)
    options, size = ("--cache-dir", bench.new_folder()), (case / "weights.bin").stat().st_size
    cold, warm = (bench.run(case, *options).peak_bytes for _ in range(2))
    shutil.rmtree(case)
    title = f"peak memory for {size / 1e9:.1f} GB of weights on llvm, cold and warm, against the weights"
    return [title, f"{cold / 1e9:.1f} GB, {warm / 1e9:.1f} GB", f"{cold / size:.2f}x, {warm / size:.2f}x"]


def _write_matmuls(case: Path) -> None:
    rng, weights = np.random.default_rng(0), []
    np.save(case / "t0.npy", values := rng.standard_normal((1, WIDTH), np.float32))
    with (case / "weights.bin").open("wb") as file:
        for layer in range(LAYERS):
            weight = rng.standard_normal((WIDTH, WIDTH), np.float32) / np.float32(WIDTH**0.5)
            stub = onnx.TensorProto(name=f"w{layer}", dims=weight.shape, data_type=onnx.TensorProto.FLOAT)
            stub.data_location = onnx.TensorProto.EXTERNAL
            for key, value in (("location", "weights.bin"), ("offset", file.tell())):
                stub.external_data.add(key=key, value=str(value))
            weights.append(stub)
            weight.tofile(file)
            values = values @ weight
    np.save(case / f"t{LAYERS}.npy", values)
    nodes = [helper.make_node("MatMul", [f"t{n}", f"w{n}"], [f"t{n + 1}"]) for n in range(LAYERS)]
    first, last = ([helper.make_tensor_value_info(f"t{n}", onnx.TensorProto.FLOAT, [1, WIDTH])] for n in (0, LAYERS))
    model = helper.make_model(
        helper.make_graph(nodes, "large", first, last, weights), opset_imports=[helper.make_opsetid("", 17)]
    )
    (case / "model.onnx").write_bytes(model.SerializeToString())
    (case / "config.yaml").write_text("tolerance: 1e-3")


def _one_small_case(bench: Bench) -> list[str]:
    root, cache = bench.new_folder(), bench.new_folder()
    shutil.copytree(bench.suite("ops") / "test_add", root / "test_add")
    rounds = [(timed(BASELINE, root), bench.run(root, "--cache-dir", cache).seconds) for _ in range(1 + ROUNDS)]
    baseline, warm = map(statistics.median, zip(*rounds[1:], strict=True))
    return [
        "one small case, warm, against the baseline script",
        f"{warm:.2f} s, {baseline:.2f} s",
        f"{baseline / warm:.1f}x",
    ]
