import pytest
from helpers.folders import NEG, make_case, onnx_text, write_files
from hypothesis import given
from hypothesis import strategies as st

from harness.cases.discovery import discover
from harness.errors import UsageError
from harness.suite.selection import matching


def found(*roots):
    return [case for cases in discover(roots).values() for case in cases]


def ids(*roots):
    return [case.id for case in found(*roots)]


def test_discovery_is_recursive_sorted_and_passes_over_hidden_entries(tmp_path):
    for name in ("b", "a/z", "a/y", ".git/case", "b/nested"):
        make_case(tmp_path / name)
    write_files(tmp_path, {"docs/README.md": "", "b/._model.onnx": "", "b/m/input_0.txt": "1"})
    assert ids(tmp_path) == ["a/y", "a/z", "b", "b/nested"]
    assert not any(case.problem for case in found(tmp_path))


def test_ids_with_several_roots_and_with_a_case_as_root(tmp_path):
    for name in ("one/a", "two/a", "other/one/a"):
        make_case(tmp_path / name)
    assert ids(tmp_path / "one", tmp_path / "two") == ["one/a", "two/a"]
    assert ids(tmp_path / "one/a") == ["a"]
    with pytest.raises(UsageError, match="equal ids"):
        ids(tmp_path / "one", tmp_path / "other/one")


def test_links_are_followed_but_not_in_circles(tmp_path):
    make_case(tmp_path / "elsewhere")
    (root := tmp_path / "root").mkdir()
    (root / "linked").symlink_to(tmp_path / "elsewhere")
    (root / "loop").symlink_to(root)
    (root / "lost").symlink_to(tmp_path / "gone")
    assert {case.id: bool(case.problem) for case in found(root)} == {"linked": False, "lost": True}


def test_a_model_without_a_layout_is_blocked_unless_a_case_uses_it(tmp_path):
    write_files(tmp_path, {"shared/m.onnxtxt": onnx_text(NEG), "forgotten/m.onnxtxt": onnx_text(NEG)})
    make_case(tmp_path / "user", None, "model: ../shared/m.onnxtxt")
    assert {case.id: bool(case.problem) for case in found(tmp_path)} == {"forgotten": True, "user": False}


def test_a_whole_id_selects_one_case_and_other_patterns_select_parts(tmp_path):
    for name in ("conv", "conv2", "x[1]"):
        make_case(tmp_path / name)
    selected = {k: [c.id for c in matching(found(tmp_path), [k])] for k in ("conv", "onv", "*2", "x[1]")}
    assert selected == {"conv": ["conv"], "onv": ["conv", "conv2"], "*2": ["conv2"], "x[1]": ["x[1]"]}


def test_yaml_names_stay_text_and_numbers_become_numbers(tmp_path):
    config = "inputs: {on: &d {dims: 1x2}, 007: {<<: *d, file: a.txt}, null: }\ntolerance: 1e-3"
    (case,) = found(make_case(tmp_path, config=config))
    assert {name: spec.dims for name, spec in case.data_sets[0].inputs.items()} == {
        "on": (1, 2),
        "007": (1, 2),
        "null": None,
    }
    assert case.criteria.tolerance.relative == 1e-3


BOMB = "a: &a [1,1,1,1,1,1,1,1]\n" + "".join(
    f"{b}: &{b} [{f'*{a},' * 8}]\n" for a, b in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        (
            "config.yaml",
            "\ninputs:\n  x: {dim: [4]}",
            "config.yaml:3: inputs.x: unknown key 'dim'; did you mean 'dims'?",
        ),
        ("config.yaml", "tolerance: 0.1\ntolerance: 0.2", "config.yaml:2: 'tolerance' is given twice"),
        ("config.yaml", "# none\ntolerance: 1", "config.yaml:2: a relative tolerance of 1 would pass all zeros"),
        ("config.yaml", "tolerance: nan", "finite"),
        ("config.yaml", "tolerance:", "config.yaml:1: tolerance has no value"),
        ("config.yaml", "tolerance: 0,1", "config.yaml:1: tolerance: should be a valid number"),
        ("config.yaml", "tolerance: 0.1\nrtol: 0.1", "not both"),
        ("config.yaml", "outputs: []", "config.yaml:1: outputs is empty"),
        ("config.yaml", "output_names: []", "config.yaml:1: output_names is empty"),
        ("config.yaml", "inputs:\n\tx: {}", "config.yaml:2: not valid YAML"),
        ("config.yaml", "inputs: {x: {dims: [-1]}}", "not dims"),
        ("config.yaml", "- a", "`key: value` pairs"),
        ("config.yaml", "data_sets: {'..': {}}", "needs a subfolder"),
        ("config.yaml", "a: &a [*a]", "limit"),
        pytest.param("config.yaml", BOMB, "aliases expand past the limit", id="aliases"),
        pytest.param("config.yaml", "[" * 100, "nested deeper than the limit", id="nesting"),
        pytest.param("config.yaml", "#" * 2_000_000, "larger than the limit", id="size"),
        ("config.yaml", "a: b".encode("utf-16"), "save the file as UTF-8"),
        ("config.yml", "", "name it config.yaml"),
        ("config.txt", "\ninput_names x", "config.txt:2: expected `key = value`"),
        ("config.txt", "input_names = x\ninput_dims = 1,3,8,8", "config.txt:2: input_dims lists 4"),
        ("config.txt", "output_names =", "config.txt:1: output_names is empty"),
        ("input.json", '{\n"inputs": [}', "input.json:2: not valid JSON"),
        pytest.param("input.json", "[" * 100_000, "nested too deeply", id="json nesting"),
        ("second.onnx", "", "several model files"),
    ],
)
def test_a_broken_config_names_its_file_line_and_cause(tmp_path, name, text, problem):
    (case,) = found(make_case(tmp_path, files={name: text}))
    assert problem in case.problem


def test_a_key_of_another_tool_in_config_txt_is_a_warning(tmp_path):
    (case,) = found(make_case(tmp_path, files={"config.txt": "INPUT_NAMES=x\ninput_dims = 1 X 4\nauthor = me"}))
    assert case.data_sets[0].inputs["x"].dims == (1, 4)
    assert case.warnings[0].startswith("config.txt:3: unknown key 'author'")


WORDS = ["inputs", "outputs", "x", "dims", "input_names", "input_dims", "stream", "steps", "targets", "model", "rtol"]
MARKS = [": ", "=", "\n", "\n  ", "[", "]", "{", "}", ",", "4", "&a ", "*a", "- ", '"', "<<: ", "~", "\0", "é"]


@pytest.mark.parametrize("name", ["config.yaml", "config.txt", "input.json"])
@given(st.lists(st.sampled_from(WORDS + MARKS), max_size=14))
def test_no_config_makes_discovery_raise(tmp_path, name, words):
    (case,) = found(make_case(tmp_path, files={name: "".join(words)}))
    assert case.problem or case.data_sets
