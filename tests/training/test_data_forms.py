import tracemalloc

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import netlink as nl
from netlink.coders import pictures
from netlink.data import columns, numbers
from netlink.data.folders import class_folders

RANDOM = np.random.default_rng(0)
LABELS = np.repeat([0, 1, 2], 40)
POINTS = (np.eye(3)[LABELS] * 5 + RANDOM.normal(0, 0.5, (120, 3))).astype(np.float32)


def classifier(**options):
    return nl.NetChain([nl.LinearLayer(), nl.SoftmaxLayer()], **options)


def train(net, data, rounds=2, **options):
    return nl.NetTrain(net, data, **{"max_training_rounds": rounds, "progress": False, **options})


def assert_same(one, other):
    assert one.classes == other.classes
    np.testing.assert_equal(one.arrays, other.arrays)


@pytest.fixture
def folder(tmp_path):
    for colour in ("red", "blue"):
        (tmp_path / colour / "more").mkdir(parents=True)
        for number, name in enumerate(["a.JPG", "b.png", "c.jpeg", "more/d.bmp"]):
            Image.new("RGB", (150 + number, 99), colour).save(tmp_path / colour / name)
        for name in (".DS_Store", "._a.JPG", "Thumbs.db", "notes.txt"):
            (tmp_path / colour / name).write_text("no image")
    for name in (".ipynb_checkpoints", "__MACOSX", "empty"):
        (tmp_path / name).mkdir()
    (tmp_path / "__MACOSX" / "a.jpg").write_text("no image")
    (tmp_path / "red" / "more" / "up").symlink_to(tmp_path)
    return tmp_path


def test_a_folder_trains_with_no_encoder(engine, folder):
    net = train(classifier(), folder, 20, validation_set=str(folder))
    assert (net.classes, net.input_shapes) == (["blue", "red"], {"Input": (3, 64, 64)})
    assert net(folder / "red" / "a.JPG") == "red"
    assert nl.NetMeasurements(net, folder, "Accuracy") == 1


def test_a_folder_gives_the_same_net_cached_streamed_or_as_paths(folder, monkeypatch):
    net = classifier(input=(3, 5, 7))
    cached = train(net, folder)
    assert cached.encoder("Input") == nl.NetEncoder.image((7, 5))
    paths, labels = class_folders(folder)
    assert labels == ["blue"] * 4 + ["red"] * 4
    monkeypatch.setattr(pictures, "cache_bytes", lambda: 0)
    monkeypatch.setattr(pictures.PictureColumn, "example_bytes", 1 << 30)  # too much for the worker to hold
    assert_same(cached, train(net, (pd.Series(paths, range(8, 0, -1)), labels)))


def test_small_grey_images_keep_their_form_and_digits_name_numbered_classes(tmp_path):
    for digit in (2, 10):
        (tmp_path / str(digit)).mkdir()
        Image.new("L", (9, 7), digit).save(tmp_path / str(digit) / "a.png")
    net = train(classifier(output=nl.NetDecoder.classes(range(11))), tmp_path)
    assert net.encoder("Input") == nl.NetEncoder.image((9, 7), "Grayscale")


def test_mistakes_with_folders_are_named(folder):
    with pytest.raises(nl.OptionError, match="class folders are the targets"):
        train(classifier(), folder, target="kind")
    with pytest.raises(nl.DataError, match="no class folders"):
        train(classifier(), folder / "blue" / "more")
    (folder / "red" / "c.jpeg").write_bytes(b"")
    with pytest.raises(nl.DataError, match=r"c\.jpeg"):
        train(classifier(), folder)
    (folder / "red").rename(folder / "train")
    (folder / "blue").rename(folder / "test")
    with pytest.raises(nl.DataError, match="parts of the data and not classes"):
        train(classifier(), folder)


def test_data_sorted_by_class_trains_and_splits_well():
    net = nl.NetTrain(classifier(), (POINTS, LABELS), progress=False)
    assert nl.NetMeasurements(net, (POINTS, LABELS), "Accuracy") == 1


def test_a_series_goes_by_position_unless_that_is_ambiguous():
    index = RANDOM.permutation(120)
    inputs, targets = pd.DataFrame(POINTS, index), pd.Series(LABELS, index)
    plain = train(classifier(), (POINTS, LABELS), validation_set=0.2)
    assert_same(plain, train(classifier(), (inputs, targets), validation_set=0.2))
    assert_same(plain, train(classifier(), (pd.Series(list(POINTS), index), targets), validation_set=0.2))
    assert_same(plain, train(classifier(), zip(POINTS, LABELS, strict=True), validation_set=0.2))
    with pytest.raises(nl.DataError, match="same pandas index in different orders"):
        train(classifier(), (inputs, targets.sort_index()))


def test_sparse_matrices():
    sparse = pytest.importorskip("scipy.sparse")
    net = train(classifier(), (sparse.coo_matrix(POINTS), LABELS), validation_set=0.2)
    assert_same(net, train(classifier(), (POINTS, LABELS), validation_set=0.2))
    np.testing.assert_array_equal(net(sparse.csr_array(POINTS)), net(POINTS))
    with pytest.raises(nl.DataError, match=r"Example 1 .* NaN"):
        net(sparse.csr_array([[0, 0, 1], [0, np.nan, 0]]))


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    inputs, targets = torch.tensor(POINTS, requires_grad=True), torch.tensor(LABELS)
    net = train(classifier(), (inputs, targets))
    assert_same(net, train(classifier(), (POINTS, LABELS)))
    assert_same(net, train(classifier(), list(zip(inputs, targets, strict=True))))
    assert net(inputs[0]) == net(inputs.bfloat16())[0] == net(POINTS[0])
    with pytest.raises(nl.DataError, match="DataLoader"):
        train(classifier(), torch.utils.data.DataLoader(torch.utils.data.TensorDataset(inputs, targets)))


def test_a_memory_mapped_array_is_never_loaded_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(columns, "cache_bytes", lambda: 0)
    inputs = np.memmap(tmp_path / "big", np.float32, "w+", shape=(3000, 25_000))
    labels = np.arange(3000) // 1500
    inputs[:, 0] = labels * 20 - 10
    tracemalloc.start()
    try:
        net = train(classifier(), (inputs, labels), 1, validation_set=0.1, learning_rate=0.05)
        decided = net(inputs)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < inputs.nbytes / 3
    np.testing.assert_array_equal(decided, labels)


@pytest.mark.parametrize("lengths", [[3] * 4, [3, 1, 9, 2]])
def test_a_large_list_of_arrays_is_not_copied_and_reads_the_same(monkeypatch, lengths):
    examples = [RANDOM.normal(size=(length, 2)) for length in lengths]
    copied = numbers.numeric_column(examples, "the input")
    monkeypatch.setattr(numbers, "_COPIED_BYTES", 0)
    listed = numbers.numeric_column(examples, "the input")
    assert list(listed.identity()) == list(copied.identity())
    examples[2][1, 0] = np.nan
    assert np.isnan(listed.take(np.array([2]))[0, 1, 0])
    with pytest.raises(nl.DataError, match="Example 2 of the input holds NaN at position 1, 0"):
        numbers.numeric_column(examples, "the input")


def test_a_bad_number_is_found_in_any_block():
    inputs = np.zeros((3000, 1000), np.float32)
    inputs[2000, 7] = np.nan
    with pytest.raises(nl.DataError, match="Example 2000 of the input holds NaN at position 7"):
        numbers.numeric_column(inputs, "the input")


def batches(size=50):
    for start in range(0, 120, size):
        yield POINTS[start : start + size], LABELS[start : start + size]


def test_generators_are_cut_into_batches_and_all_their_classes_are_found():
    options = {"round_length": 120, "batch_size": 20}
    position = iter(range(0, 240, 20))
    buffer = np.empty((20, 3), np.float32)

    def refilled(size):
        start = next(position) % 120
        buffer[:] = POINTS[start : start + size]
        return buffer, LABELS[start : start + size]

    net = train(classifier(), refilled, **options)
    assert net.classes == [0, 1, 2]
    assert_same(net, train(classifier(), (batch for _ in range(2) for batch in batches()), **options))
    assert_same(net, train(classifier(), batches, **options))
    with pytest.raises(nl.DataError, match="ended after 120 examples"):
        train(classifier(), batches(), **options)
    with pytest.raises(nl.OptionError, match=r"round_length.*list\(data\)"):
        train(classifier(), batches())
