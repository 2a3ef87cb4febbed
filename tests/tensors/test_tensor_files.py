import re

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from harness.errors import BadInput
from harness.tensors import text as text_tensors
from harness.tensors import words
from harness.tensors.files import read_tensor, write_tensor
from harness.tensors.packing import packed, unpacked

DTYPES = ["float16", "float32", "float64", "int8", "uint8", "int32", "int64", "uint64", "bool", "complex64"]


@pytest.fixture(params=["python", "arrow", "tiny blocks"])
def read(request, tmp_path, monkeypatch):
    if request.param == "arrow":
        monkeypatch.setattr(text_tensors, "ARROW_FROM_BYTES", 0)
    if request.param == "tiny blocks":
        monkeypatch.setattr(words, "BLOCK_BYTES", 3)

    def read(content, dtype="float32"):
        path = tmp_path / "x.txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_tensor(path, np.dtype(dtype)).values

    return read


@given(
    st.lists(
        st.tuples(
            st.floats(width=32),
            st.sampled_from(["{!r}", "{:.18e}", "{:+.9G}"]),
            st.sampled_from([" ", "\n", "\r\n", "\r", "\t", ", ", ",\n\n", " # 7, 8 é\n", "#\r", "\xa0"]),
        )
    ),
    st.sampled_from(["", "\ufeff", "# 1 2\n"]),
)
def test_any_spacing_and_spelling_gives_the_same_numbers(read, items, opening):
    text = opening + "".join(spelling.format(value) + gap for value, spelling, gap in items)
    np.testing.assert_array_equal(read(text), np.array([value for value, _, _ in items], np.float32))


def test_integers_may_be_floats_and_are_exact(read):
    text = "3.000e+00 9007199254740993 9.007199254740993e15 -9223372036854775808"
    assert read(text, "int64").tolist() == [3, 2**53 + 1, 2**53 + 1, -(2**63)]
    assert read("18446744073709551615", "uint64").tolist() == [2**64 - 1]
    assert read("True false 1 0.0", "bool").tolist() == [True, False, True, False]


@pytest.mark.parametrize(
    ("token", "dtype"),
    [
        *((token, "float32") for token in ("oops", "1_0", "(1.5)", "0x10", "1.2.3", "1e40", "NULL", "-")),
        *((token, "float64") for token in ("1e400", "-1e400")),
        *((token, "float4_e2m1fn") for token in ("100", "-7.5", "inf", "nan")),
        *((token, "float8_e4m3fn") for token in ("inf", "500")),
        ("inf", "float8_e5m2fnuz"),
        ("8", "int4"),
        ("2.5", "int32"),
        ("nan", "int64"),
        ("inf", "int64"),
        ("256", "uint8"),
        ("-1", "uint64"),
        ("2", "bool"),
        ("9223372036854775808", "int64"),
    ],
)
def test_a_bad_value_is_named_with_its_line(read, token, dtype):
    with pytest.raises(BadInput) as error:
        read(f"# {token}\n1\n0 {token} 1\n", dtype)
    assert f"x.txt:3: {token!r}" in str(error.value)


@pytest.mark.parametrize(
    "token", ["#N/A", "#DIV/0!", "#VALUE!", "#NAME?", "#REF!", "#NV", "#¡DIV/0!", "#n/a", "#FIELD!"]
)
@pytest.mark.parametrize("text", ["1\n2\n%s\n", "1\n2\n3,%s,4", '1\n2\n"3";"%s"'])
def test_a_spreadsheets_error_is_no_comment(read, token, text):
    with pytest.raises(BadInput, match=re.escape(f"x.txt:3: {token!r} is a spreadsheet's error")):
        read(text % token)


@pytest.mark.parametrize(
    "text",
    [
        "1.0;2.0\r\n3.0;4.0\r\n",
        "[[1. 2.]\n [3. 4.]]\n",
        "[[1, 2], [3, 4]]",
        '"1","2"\n"3","4"\n',
        '"1,2,3,4"',
        "#NV pipeline output\n######\n1 2 #TODO!\n#NV12\n#N/C/H/W\n###\tTitle\n3 4",
        "['1', '2', '3', '4']",
        "{{1, 2}, {3, 4}}",
        "array([[1., 2.],\n       [3., 4.]], dtype=float32)",
        "tensor([[1., 2.],\n        [3., 4.]], device='cuda:0', grad_fn=<AddBackward0>)",
        "# rows; then columns, and 5 was #N/A\n1;2 #NVIDIA, 7\n3;4 ###",
    ],
)
def test_numbers_are_read_as_people_paste_them(read, text):
    assert read(text).tolist() == [1, 2, 3, 4]


def test_values_at_the_edge_of_a_dtype_are_still_read(read):
    assert read("6 -6.4 1e-9", "float4_e2m1fn").tolist() == [6, -6, 0]
    assert read("inf -Infinity 1e-400 # 1e400", "float64").tolist() == [np.inf, -np.inf, 0]
    np.testing.assert_array_equal(read("1.#INF00 -1.#INF -1.#IND00 1.#QNAN0 2"), [np.inf, -np.inf, np.nan, np.nan, 2])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (str(np.arange(2000.0)), "x.txt:1: '...' stands for values that an abridged print leaves out"),
        ("1;2\n3,5;4", "x.txt:2: has commas beside semicolons, so they may be decimal commas"),
        ('1,2\n3,"1,250.5"', 'x.txt:2: "1,250.5" may be one number or several'),
        ("1\t2\n#N/A\tnan\n", "x.txt:2: '#N/A' is a spreadsheet's error"),
        ("1 #DIV/0! inf 4", "x.txt:1: '#DIV/0!' is a spreadsheet's error"),
        ("1'000.5 2", "x.txt:1: 1'000 may be one number or several"),
        ("1,########,3", "x.txt:1: '########' is a spreadsheet's error"),
        ('"1,5","2"', 'x.txt:1: "1,5" may be one number or several'),
        ("1,5\n" + "2\n" * 9 + "3;4", "x.txt:1: has commas beside semicolons"),
    ],
)
def test_text_that_is_ambiguous_or_incomplete_is_refused(read, text, cause):
    with pytest.raises(BadInput, match=re.escape(cause)):
        read(text)


@given(arrays("float64", array_shapes(max_side=4), elements=st.floats(width=32)), st.sampled_from([str, repr]))
def test_any_whole_print_of_numpys_reads_back(read, array, printed):
    with np.printoptions(floatmode="unique"):
        np.testing.assert_array_equal(read(printed(array), "float64"), array.reshape(-1))


def test_utf16_is_named_as_the_cause(read):
    with pytest.raises(BadInput, match="UTF-8"):
        read("1 2".encode("utf-16"))


@given(st.binary(max_size=40), st.sampled_from([".txt", ".npy", ".pb"]), st.sampled_from(DTYPES))
def test_junk_is_read_or_refused_and_nothing_else(tmp_path, junk, suffix, dtype):
    path = tmp_path / f"x{suffix}"
    path.write_bytes(junk)
    try:
        assert isinstance(read_tensor(path, np.dtype(dtype)).values, np.ndarray)
    except BadInput as error:
        assert str(path) in str(error)


@pytest.mark.parametrize("suffix", [".txt", ".npy", ".pb"])
@given(st.sampled_from(DTYPES).flatmap(lambda dtype: arrays(dtype, array_shapes(min_dims=0, min_side=0))))
def test_numbers_round_trip_exactly(tmp_path, suffix, array):
    write_tensor(tmp_path / f"x{suffix}", array)
    values = read_tensor(tmp_path / f"x{suffix}", array.dtype).values
    np.testing.assert_array_equal(values.reshape(array.shape), array, strict=True)


@pytest.mark.parametrize("suffix", [".txt", ".npy", ".pb"])
@pytest.mark.parametrize(
    "array",
    [
        np.array([0.1, -3], ml_dtypes.bfloat16),
        np.array([0.1, -3], ml_dtypes.float8_e5m2),
        np.array([7, -8, 1], ml_dtypes.int4),
        np.array(["a b", "", "# no comment", 'é\n"'], object),
    ],
)
def test_unusual_dtypes_round_trip(tmp_path, suffix, array):
    write_tensor(tmp_path / f"x{suffix}", array)
    np.testing.assert_array_equal(read_tensor(tmp_path / f"x{suffix}", array.dtype).values, array, strict=True)


def test_npy_files_cannot_run_code_or_claim_memory(tmp_path):
    np.save(tmp_path / "pickle.npy", np.array([{}], object))
    with (tmp_path / "huge.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**12,)})
    for name in ("pickle.npy", "huge.npy"):
        with pytest.raises(BadInput, match=name):
            read_tensor(tmp_path / name, None)


@given(st.lists(st.integers(-2, 1)), st.sampled_from([ml_dtypes.int4, ml_dtypes.int2, ml_dtypes.float4_e2m1fn]))
def test_packing_is_onnxs_own(values, dtype):
    from onnx import numpy_helper

    array = np.array(values, np.int8).astype(dtype)
    assert packed(array).tobytes() == numpy_helper.from_array(array).raw_data
    np.testing.assert_array_equal(unpacked(packed(array), array.shape, array.dtype), array)
