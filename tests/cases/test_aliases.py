"""A TFLite signature that gives an input and an output one name."""

import flatbuffers
import pytest
from ai_edge_litert import schema_py_generated as schema
from helpers.folders import report_of, verdict, verdicts, write_files
from helpers.in_process import cli
from helpers.tflite import tensor, tflite


def decoder(fed="decode_cache:0", output="Call:0"):
    """cache = x + cache. The arguments are the tensors' own names."""
    tensors = [tensor(name, [2]) for name in ("decode_x:0", fed, output)]
    data = tflite(tensors, [(schema.BuiltinOperator.ADD, [0, 1], 2, schema.AddOptionsT())], [0, 1])
    model = schema.ModelT.InitFromPackedBuf(data, 0)
    x, before, after = (schema.TensorMapT(name, index) for index, name in enumerate(["x", "cache", "cache"]))
    model.signatureDefs = [schema.SignatureDefT([x, before], [after], "decode")]
    (builder := flatbuffers.Builder()).Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


BOTH = "inputs: {cache: {file: before.txt}}\noutputs: {cache: {file: after.txt}}"
AFTER = "outputs: {cache: {file: after.txt}}\n"
STREAM = "stream: {steps: 2, state: {cache: cache}}\n"
ONCE, TWICE = {"x": "1 1"}, {"x": "1 1 1 1"}
PLAIN = ONCE | {"before": "1 2", "after": "2 3"}
# The config, the files, and the tensors' own names.
SOUND = {
    "plain": (BOTH, PLAIN, ()),
    "named_like_the_input": (BOTH, PLAIN, ("cache", "Call:0")),
    "named_like_the_output": (BOTH, PLAIN, ("decode_cache:0", "cache")),
    "named_like_both": (BOTH, PLAIN, ("cache", "cache")),
    "file_for_the_input": (AFTER, ONCE | {"cache": "1 2", "after": "2 3"}, ()),
    "file_for_the_output": ("{}", ONCE | {"decode_cache:0": "1 2", "cache": "2 3"}, ()),
    "own_name_wins": ("{}", ONCE | {"cache": "1 2", "Call:0": "2 3"}, ("cache", "Call:0")),
    "stream": (STREAM + AFTER, TWICE | {"after": "1 1 2 2"}, ()),
    "stream_with_a_start": (STREAM + AFTER, TWICE | {"cache": "1 2", "after": "2 3 3 4"}, ()),
    "stream_by_pattern": ("stream: {steps: 2, state: {ca*: ca*}}\n" + AFTER, TWICE | {"after": "1 1 2 2"}, ()),
    "stream_by_own_name": ("stream: {steps: 2, state: {cache: 'decode_cache:0'}}", TWICE | {"cache": "1 1 2 2"}, ()),
}
# Each would pass if its file were read for both.
SHARED = {
    "one_file": ("{}", {"x": "0 0", "cache": "1 2"}, ()),
    "one_file_in_a_stream": ("stream: {steps: 1, state: {cache: cache}}", {"x": "0 0", "cache": "1 2"}, ()),
    "by_own_names": ("stream: {steps: 1, state: {'Call:0': 'decode_cache:0'}}", {"x": "1 2", "cache": "1 2"}, ()),
    "given_to_the_input": ("inputs: {cache: {file: ./cache.txt}}", {"x": "0 0", "cache": "1 2"}, ()),
    "given_to_the_output": ("outputs: {cache: {file: cache.txt}}", {"x": "0 0", "cache": "1 2"}, ()),
    "one_own_name": ("{}", {"x": "0 0", "cache": "1 2"}, ("cache", "cache")),
}


def write_case(folder, config, tensors, names):
    files = {f"{name}.txt": text for name, text in tensors.items()}
    return write_files(folder, files | {"config.yaml": config, "m.tflite": decoder(*names)})


def test_the_name_means_the_input_or_the_output_by_its_place_and_no_file_serves_both(tmp_path):
    for name, case in (SOUND | SHARED).items():
        write_case(tmp_path / name, *case)
    results = verdicts(tmp_path, "litert")
    statuses = {name: result.status for name, result in results.items()}
    assert statuses == dict.fromkeys(SOUND, "passed") | dict.fromkeys(SHARED, "blocked")
    assert "could be for either" in results["one_file"].message


@pytest.mark.slow
def test_on_tvm(tmp_path):
    for name in ("plain", "stream_with_a_start", "named_like_the_output"):
        write_case(tmp_path / name, *SOUND[name])
    assert [(r.case, r.message) for r in report_of(tmp_path, ["llvm"]).results if r.status != "passed"] == []


@pytest.mark.slow
@pytest.mark.parametrize("names", [(), ("cache", "out"), ("in", "cache"), ("cache", "cache")])
@pytest.mark.parametrize("flag", ["--input=cache={}/start.txt", "--state=cache=cache"])
def test_add(tmp_path, names, flag):
    write_files(tmp_path, {"m.tflite": decoder(*names), "start.txt": "5 6"})
    flags = [flag.format(tmp_path), *(["--steps=3"] if "state" in flag else [])]
    done = cli("add", tmp_path / "m.tflite", tmp_path / "case", *flags, "--target=litert")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_record_and_a_further_data_set_leave_the_input_alone(tmp_path):
    case = write_case(tmp_path / "case", "{}", ONCE | {"cache": "1 2"}, ())
    assert cli("record", case).returncode != 0
    write_files(case, {"config.yaml": AFTER})
    assert cli("record", case).returncode == 0
    assert [(case / name).read_text().split() for name in ("cache.txt", "after.txt")] == [["1", "2"], ["2.0", "3.0"]]
    done = cli("add", case / "m.tflite", case, "--data-set=more", "--target=litert")
    assert (done.returncode, verdict(case, "litert").status) == (0, "passed"), done.stdout + done.stderr
