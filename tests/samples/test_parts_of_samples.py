"""The files of labels and of samples, and the statistics, by themselves."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from harness.authoring.labels import Labels
from harness.cases.samples import SampleFiles
from harness.comparison.proportions import beats_chance, fewest_for, ratio_interval, share_interval
from harness.errors import BadInput
from harness.tensors.archives import Archive, StackWriter, write_archive

NAMES = ["a 1", "b.2", "cat/c"]


def labels_in(tmp_path, text, names=NAMES, are_texts=False):
    (tmp_path / "labels.txt").write_bytes(text.encode())
    labels = Labels(tmp_path / "labels.txt", are_texts)
    found = [labels.of(name) for name in names]
    labels.finish()
    return [label.item() for label in found]


@pytest.mark.parametrize(
    "text",
    [
        "7\n0\n12",
        "\ufeff7\r\n0\r\n\r\n12\r\n\r\n",
        "# by np.savetxt\n7.000e+00\n0.000e+00\n1.200e+01\n",
        "label\n7\n0\n12\n",
        '"7"\n"0"\n"12"\n',
        "cat/c 12\na 1 7\nb.2 0\n",
        "a 1.jpg\t7\nb.2.npz\t0\ncat\\c.JPEG\t12\n",
        'file,label\n"a 1",7\nb.2, 0\n./cat/c,12\n',
        "a 1,7,\nb.2,0,\ncat/c,12,\n",
        "a 1;7\nb.2;0\ncat/c;12\n",
    ],
)
def test_labels_as_people_save_them(tmp_path, text):
    assert labels_in(tmp_path, text) == [7, 0, 12]


@pytest.mark.parametrize(
    "text",
    [
        "tabby cat\ndog\nsea lion\n",
        "label\ntabby cat\ndog\nsea lion\n",
        "file,class\na 1,tabby cat\nb.2,dog\ncat/c,sea lion\n",
        "a 1\ttabby cat\nb.2\tdog\ncat/c\tsea lion\n",
    ],
)
def test_a_class_may_be_a_text(tmp_path, text):
    assert labels_in(tmp_path, text, are_texts=True) == ["tabby cat", "dog", "sea lion"]


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("b.jpg sea otter\na.jpg 03\n", ["03", "sea otter"]),
        ("Class 0\nClass 1\n", ["Class 0", "Class 1"]),
        ("03\nother\n", ["03", "other"]),
        ("tench, a fish\ncock, a bird\n", ["tench, a fish", "cock, a bird"]),
    ],
)
def test_a_text_stays_whole(tmp_path, text, labels):
    assert labels_in(tmp_path, text, ["a", "b"], are_texts=True) == labels


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no label"),
        ("7\n0\n", "has 2 labels, but there are 3 samples"),
        ("7\n0.5\n1\n", ":2: '0.5' is no class"),
        ("7\nO\n1\n", ":2: 'O' is no class"),
        ("a 1,7\nb.2,0\n", "has no label for the sample 'cat/c'"),
        ("x 7\ny 0\nz 1\n", "has no label for the sample 'a 1'"),
        ("a 1,7\nb.2,0\ncat/c,1\nd,3\n", ":4: there is no sample for 'd'"),
        ("a 1,7\nb.2,0\ncat/c,1\nb.2,3\n", ":4: 'b.2' has several labels"),
        ("a 1,7\n0\ncat/c,1\n", ":2: '0' should be a sample's name and its class"),
        ("file,label\na 1,7\nb.2,NA\ncat/c,1\n", ":3: 'NA' is no class"),
        (",file,label\n0,a 1,7\n1,b.2,0\n2,cat/c,1\n", ":2: '0,a 1,7' should be"),
        ("7,a 1\n0,b.2\n1,cat/c\n", "its first column has: 7, 0, 1"),
    ],
)
def test_labels_that_do_not_fit(tmp_path, text, message):
    with pytest.raises(BadInput, match=message):
        labels_in(tmp_path, text)


@given(st.text("ab1 .,;\t\n\"'#\\/-e", max_size=30), st.booleans())
def test_any_text_gives_labels_or_a_clear_error(tmp_path_factory, text, are_texts):
    try:
        assert len(labels_in(tmp_path_factory.mktemp("labels"), text, ["a", "b"], are_texts)) == 2
    except BadInput as error:
        assert "labels.txt" in str(error)


DTYPES = st.sampled_from(["<f4", ">f8", "i1", ">u2", "?", "c8", "U3"]).map(np.dtype)
STACKS = arrays.arrays(DTYPES, arrays.array_shapes(min_dims=1, max_dims=3, min_side=1, max_side=4))


@given(STACKS, st.booleans(), st.sampled_from([np.savez, np.savez_compressed]), st.data())
def test_rows_are_read_as_numpy_reads_them_and_written_so_that_it_does(tmp_path_factory, stack, is_fortran, save, data):
    folder = tmp_path_factory.mktemp("rows")
    save(folder / "in.npz", x=np.asfortranarray(stack) if is_fortran else stack)
    files, row = SampleFiles(folder / "in.npz"), data.draw(st.integers(0, len(stack) - 1))
    np.testing.assert_array_equal(files.one(str(row)).arrays["x"], stack[row])
    with StackWriter(folder / "out.npz") as writer:
        for sample in files.read(files.names):
            writer.add(sample.arrays)
    np.testing.assert_array_equal(np.load(folder / "out.npz")["x"], stack)


@given(st.data())
def test_a_damaged_archive_gives_its_values_or_a_clear_error(tmp_path_factory, data):
    path, values = tmp_path_factory.mktemp("damaged") / "a.npz", np.arange(6.0).reshape(3, 2)
    write_archive(path, {"file": values})
    content = bytearray(path.read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    path.write_bytes(content)
    try:
        with Archive(path) as archive:
            np.testing.assert_array_equal(list(archive.rows("file")), values)
    except BadInput as error:
        assert "a.npz" in str(error)


def test_the_wilson_interval_is_that_of_its_formula():
    # Its ends are the roots of (p - 81/263)² = z² p (1 - p) / 263.
    share, spread = 81 / 263, 1.959964**2 / 263
    assert share_interval(81, 263) == pytest.approx(sorted(np.roots([1 + spread, -2 * share - spread, share**2])))
    assert (share_interval(0, 9)[0], share_interval(9, 9)[1]) == (0, 1)


@pytest.mark.parametrize("count", [50, 500])
def test_the_interval_of_a_relative_accuracy_holds_the_true_one(count):
    kept, lost, gained, wrong = 0.72, 0.03, 0.01, 0.24
    draws = np.random.default_rng(0).multinomial(count, [kept, lost, gained, wrong], 2000).tolist()
    intervals = [ratio_interval(both + only, only, other, count) for both, only, other, _ in draws]
    assert 0.94 < np.mean([low <= (kept + gained) / (kept + lost) <= high for low, high in intervals]) < 0.999


def test_guessing_seldom_beats_chance():
    labels, guesses = np.random.default_rng(0).integers(2, size=(2, 2000, 50))
    counts = zip((labels == guesses).sum(1), np.maximum(labels.sum(1), 50 - labels.sum(1)), strict=True)
    assert np.mean([beats_chance(right, commonest, 50) for right, commonest in counts]) < 0.02
    assert beats_chance(4, 2, 4)


def test_a_share_has_no_rounding_error():
    assert [fewest_for(percent / 100, 100) for percent in range(1, 101)] == list(range(1, 101))
