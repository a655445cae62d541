import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import netlink as nl
from tests.formats.mxnet_files import Model, classifier, normal, params, softmax

pytestmark = pytest.mark.usefixtures("engine")

IMAGES = np.random.default_rng(0).uniform(0, 255, (9, 3, 8, 8)).astype(np.float32)  # 9 are padded to 10


def close(actual, expected, tolerance=1e-5):
    assert np.shape(actual) == np.shape(expected)
    assert np.abs(actual - expected).max() <= tolerance * np.abs(expected).max()


@pytest.fixture
def model(tmp_path):
    return Model(tmp_path)


@pytest.fixture
def net(tmp_path):
    return nl.load(classifier(tmp_path).path)


@pytest.mark.parametrize("name", ["lffd-plate-small", "mobileface-id-v3", "sagemaker-tiny"])
def test_real_models(shared, name):
    expected = np.load(shared / "models" / name / "expected.npz")
    outputs = nl.load(next((shared / "models" / name).glob("*-symbol.json")))(expected["input"])
    outputs = list(outputs.values()) if isinstance(outputs, dict) else [outputs]
    assert len(outputs) == len(expected) - 1
    for position, output in enumerate(outputs):
        close(output, expected[f"output{position}"], 1e-4)


def test_a_real_graph_of_0_8(shared, tmp_path):
    (tmp_path / "old-symbol.json").write_bytes((shared / "models/legacy-0.8/save_000800.json").read_bytes())
    arrays, x = {}, normal(3, 6)
    y = x
    for name, size in (("fc1", 128), ("fc2", 64), ("fc3", 10)):
        arrays |= {f"{name}_weight": normal(size, y.shape[1]) / 8, f"{name}_bias": normal(size)}
        y = (y if y is x else np.maximum(y, 0)) @ arrays[f"{name}_weight"].T + arrays[f"{name}_bias"]
    arrays |= {
        f"batchnorm0_{part}": np.full(10, 4, np.float32) for part in ("gamma", "beta", "moving_mean", "moving_var")
    }
    (tmp_path / "old-0001.params").write_bytes(params(arrays, 0))
    close(nl.load(tmp_path / "old-symbol.json")(x), softmax(y / np.sqrt(4.001)))


@pytest.mark.parametrize(("spelling", "version", "encoding"), [("param", None, 0), ("attr", 1100, 1)])
def test_old_spellings(model, spelling, version, encoding):
    x = model.op("_MinusScalar", "same", model.data, scalar=1, scalar_on_left=True)
    x = model.op("Reshape", "same", x, target_shape="(0L, 0L)", keep_highest=True, shape="()")
    x = model.linear("fc", x, 3, 4, ctx_group="stage1", weight_lr_mult=2)
    x = model.batch_norm("bn", x, 3)  # gamma is fixed at 1, whatever the file holds
    if version is None:
        model.nodes[-1]["inputs"] = model.nodes[-1]["inputs"][:3]
    model.op("_Plus", "same", x, x)
    net = nl.load(model.write(spelling=spelling, version=version, encoding=encoding), input=(2, 2))
    data, arrays = normal(5, 2, 2), model.arrays
    centred = model.through_linear("fc", 1 - data.reshape(5, 4)) - arrays["bn_moving_mean"]
    close(net(data), 2 * (centred / np.sqrt(arrays["bn_moving_var"] + 1e-3) + arrays["bn_beta"]))
    assert net.node_names == ["same", "same_2", "fc", "bn", "same_3"]


@pytest.mark.parametrize(
    ("op", "attrs", "reference"),
    [
        ("SoftmaxOutput", {}, lambda x: softmax(x.reshape(len(x), -1)).reshape(x.shape)),
        ("Softmax", {"multi_output": True}, lambda x: softmax(x, 1)),
        ("SoftmaxOutput", {"preserve_shape": 1}, softmax),
        ("LogisticRegressionOutput", {}, lambda x: 1 / (1 + np.exp(-x))),
        ("LinearRegressionOutput", {"grad_scale": 2}, lambda x: x),
        ("SVMOutput", {}, lambda x: x),
    ],
)
def test_labels_are_never_asked_for(model, op, attrs, reference):
    model.op(op, "end", model.data, model.variable("y"), **attrs)
    close(model.load(input=(2, 3, 4))(normal(5, 2, 3, 4)), reference(normal(5, 2, 3, 4)))


def test_an_output_that_is_a_loss_is_left_out(model):
    features = model.linear("fc", model.data, 2, 3)
    loss = model.op("MakeLoss", "loss", model.op("elemwise_sub", "error", features, model.variable("softmax_label")))
    net = model.load(model.op("BlockGrad", "features", features), loss)
    close(net(normal(3)), model.through_linear("fc", normal(3)))


def test_half_precision_is_computed_in_single(model):
    model.op(
        "Cast", "back", model.linear("fc", model.op("Cast", "half", model.data, dtype="float16"), 2, 3), dtype="float32"
    )
    model.arrays = {name: array.astype(np.float16) for name, array in model.arrays.items()}
    close(model.load()(normal(4, 3)), model.through_linear("fc", normal(4, 3)))


def test_any_size_and_one_example_or_a_batch(net):
    close(net(IMAGES[4]), net(IMAGES)[4])
    assert net(np.ones((2, 3, 20, 31))).shape == (2, 5)
    assert net.changed(input=(3, 8, 8)).output_shapes == {"Output": (5,)}
    assert "4 x 6 x 6" in str(net.changed(input=(3, 8, 8)))
    for wrong in (np.ones((1, 8, 8)), np.ones((3, 2, 2)), np.ones((8, 8))):
        with pytest.raises(nl.ShapeError):
            net(wrong)


def test_a_net_that_flattens_takes_images_too(model):
    model.linear("fc", model.op("Flatten", "flat", model.data), 2, 12)
    net, x = model.load(), normal(5, 12)
    close(net(x.reshape(5, 1, 3, 4)), model.through_linear("fc", x))
    close(net(x[0].reshape(3, 4)), model.through_linear("fc", x[0]))


def test_several_ports(model):
    halves = model.op("SliceChannel", "halves", model.data, num_outputs=2)
    total = model.op("elemwise_add", "total", [halves[0], 1, 0], model.variable("other/x"))
    net = model.load(total, halves, input={"data": 4, "other/x": 2})
    a, b = normal(9, 4), normal(9, 2, seed=1)
    outputs = net({"data": a, "other_x": b})
    assert list(outputs) == ["total", "halves_output0"]
    close(outputs["total"], a[:, 2:] + b)
    close(net.take("halves_output1")(a), a[:, 2:])


@pytest.mark.parametrize("batch", [1, 4])
def test_a_fixed_batch_size_is_freed(model, batch):
    model.linear("fc", model.op("Reshape", "flat", model.data, shape=(batch, -1)), 2, 8)
    net, x = model.load(input=(2, 4)), normal(9, 2, 4)
    close(net(x), model.through_linear("fc", x.reshape(9, 8)))
    assert nl.NetTrain(net, (x, normal(9, 2)), max_training_rounds=1, progress=False) != net


@pytest.mark.parametrize(
    ("steps", "reference", "is_batched"),
    [
        ([("SwapAxis", {"dim1": 0, "dim2": 1})], lambda x: x, True),
        ([("Reshape", {"shape": (-1, 4)}), ("softmax", {})], softmax, True),
        ([("transpose", {"axes": (2, 0, 1)}), ("Reshape", {"shape": (-1, 3)})], lambda x: x.T, True),
        ([("Reshape", {"shape": -1})], np.ravel, True),
        ([("softmax", {"axis": 0})], np.ones_like, False),
        ([("reverse", {"axis": 0})], lambda x: x, False),
        ([("sum", {"axis": 0})], lambda x: x, False),
        ([("slice", {"begin": (0, 1), "end": (4, 3)})], lambda x: x[1:], False),
        ([("Reshape", {"shape": (2, -1, 6)}), ("sum", {"axis": 0})], lambda x: x.reshape(2, 6).sum(0), False),
    ],
)
def test_an_example_has_the_result_that_it_has_alone(model, steps, reference, is_batched):
    value = model.data
    for op, attrs in steps:
        value = model.op(op, op, value, **attrs)
    net, x = model.load(input=(3, 4)), normal(9, 3, 4)
    close(net(x), np.stack([reference(example) for example in x]))
    assert net.traced.one_at_a_time != is_batched


def test_a_graph_that_mixes_examples_is_not_trained(model):
    model.op("softmax", "across", model.linear("fc", model.data, 2, 3), axis=0)
    with pytest.raises(nl.OptionError, match="'across' may mix"):
        nl.NetTrain(model.load(), (normal(8, 3), normal(8, 2)), max_training_rounds=1, progress=False)


def test_a_graph_that_mixes_examples_is_measured_one_example_at_a_time(model):
    model.op("reverse", "across", model.data, axis=0)
    x = normal(9, 3)
    assert nl.NetMeasurements(model.load(input=3), (x, x + 2), "MeanSquare") == pytest.approx(4)


RANDOM_NODES = [
    ("_random_uniform_like", {"low": 4, "high": 10}, 7, 3),
    ("_random_normal_like", {"loc": -3, "scale": 2}, -3, 4),
    ("_random_normal_like", {}, 0, 1),
    ("_random_uniform", {"low": -6, "high": 0, "shape": (1, 4000)}, -3, 3),
    ("_random_normal", {"loc": 2, "scale": 3, "shape": (1, 4000), "dtype": "None", "ctx": "gpu(0)"}, 2, 9),
]


@pytest.mark.parametrize(("op", "attrs", "mean", "variance"), RANDOM_NODES)
@pytest.mark.parametrize("precision", ["Real32", "Real64"])
def test_random_nodes_keep_their_distribution_and_follow_the_seed(model, op, attrs, mean, variance, precision):
    y = model.linear("fc", model.data, 4000, 2)
    model.op("broadcast_add", "noisy", y, model.op(op, "noise", *([] if "shape" in attrs else [y]), **attrs))
    net, x = model.load(input=2), normal(4, 2)
    plain = model.through_linear("fc", x)
    noise = net(x, working_precision=precision) - plain
    assert (noise.mean(), noise.var()) == (pytest.approx(mean, abs=0.3), pytest.approx(variance, rel=0.15))
    options = {"max_training_rounds": 1, "learning_rate": 1e-6, "working_precision": precision, "progress": False}
    losses = [nl.NetTrain(net, (x, plain + mean), random_seed=n, **options).training.round_losses for n in (1, 1, 2)]
    assert losses[0] == losses[1] != losses[2]
    assert losses[0][0] == pytest.approx(variance, rel=0.15)


def test_a_randomized_relu_draws_its_slopes_only_in_training(model):
    y = model.linear("fc", model.data, 4000, 2)
    model.op("LeakyReLU", "ramp", y, act_type="rrelu", lower_bound=0.2, upper_bound=0.8)
    net, x = model.load(input=2), normal(4, 2)
    below = np.minimum(model.through_linear("fc", x), 0)
    close(net(x), model.through_linear("fc", x) - below / 2)
    slopes = np.where(below < 0, 0.5, 1)
    close(net.gradient(x, weights=np.ones((4, 4000))), slopes @ model.arrays["fc_weight"], 1e-4)
    options = {"max_training_rounds": 1, "learning_rate": 1e-6, "random_seed": 1, "progress": False}
    losses = [nl.NetTrain(net, (x, net(x)), **options).training.round_losses for _ in range(2)]
    assert losses[0] == losses[1]
    assert losses[0][0] == pytest.approx(np.mean(below**2) * 0.6**2 / 12, rel=0.15)


def test_batch_normalization_of_one_number_at_a_time_is_refused(model):
    model.batch_norm("norm", model.linear("fc", model.data, 2, 3), 2)
    data, options = (normal(8, 3), normal(8, 2)), {"batch_size": 1, "max_training_rounds": 1, "progress": False}
    for net in (model.load(), nl.NetChain([2, nl.BatchNormalizationLayer()])):
        with pytest.raises(nl.OptionError, match="batch_size of at least 2"):
            nl.NetTrain(net, data, **options)
    assert nl.NetTrain(net, data, learning_rate_multipliers={1: 0}, **options).training.batch_size == 1
    images = nl.NetChain([nl.BatchNormalizationLayer(), 2])
    mapped = nl.NetChain([nl.NetMapOperator(nl.BatchNormalizationLayer()), 2])
    for net, x in ((images, normal(8, 1, 3, 3)), (mapped, normal(8, 4, 3))):
        assert nl.NetTrain(net, (x, data[1]), **options).training.batch_size == 1


def test_nodes_that_name_their_own_type_work_in_64_bits(model):
    codes = model.op("one_hot", "codes", model.data, depth=3)
    steps = model.op("Reshape", "steps", model.op("_arange", "range", start=0, stop=3), shape=(1, 1, 3))
    model.op("broadcast_mul", "product", model.op("Cast", "cast", codes, dtype="float32"), steps)
    result = model.load(input=2)(np.array([2, 1]), working_precision="Real64")
    assert (result.dtype, result.tolist()) == (np.float64, [[0, 0, 2], [0, 1, 0]])


@pytest.mark.parametrize(("op", "attrs"), [("argsort", {}), ("topk", {"k": 3, "is_ascend": True})])
def test_positions_are_64_bit_numbers_in_64_bits(model, op, attrs):
    model.op("elemwise_add", "total", model.op(op, "order", model.data, **attrs), model.data)
    result = model.load(input=3)(np.array([30, 10, 20]), working_precision="Real64")
    assert (result.dtype, result.tolist()) == (np.float64, [31, 12, 20])


def test_anchors_are_given_to_each_example(model):
    net = model.load(
        model.op("relu", "scores", model.data), model.op("relu", "anchors", model.array("a", 1, 3, 4)), input=2
    )
    close(net(normal(9, 2))["anchors"], np.maximum(model.arrays["a"], 0).repeat(9, 0))


def recurrence(x, inward, hidden, bias=0):
    states = [np.zeros((len(x), len(hidden)))]
    for step in x.swapaxes(0, 1):
        states.append(np.tanh(step @ inward.T + states[-1] @ hidden.T + bias))
    return np.stack(states[1:], 1)


@pytest.mark.parametrize("is_time_major", [False, True])
@pytest.mark.parametrize("state", ["_zeros", "null"])
def test_recurrent_layers_begin_with_zeros_and_take_the_batch_first(model, is_time_major, state):
    x = model.data if is_time_major else model.op("SwapAxis", "swap", model.data, dim1=0, dim2=1)
    begin = model.op(state, "rnn_state", shape=(1, 0, 2))
    model.op("RNN", "rnn", x, model.array("rnn_parameters", 14), begin, mode="rnn_tanh", state_size=2, num_layers=1)
    inward, hidden, biases = np.split(model.arrays["rnn_parameters"], [6, 10])
    net, data = model.load(), normal(9, 5, 3)
    close(net(data), recurrence(data, inward.reshape(2, 3), hidden.reshape(2, 2), biases[:2] + biases[2:]))
    with pytest.raises(nl.OptionError, match="batch axis is not first"):
        net.changed(input=(5, 3)).take("rnn", -1)


def test_an_rnn_never_runs_across_the_batch(model):
    arrays = model.array("rnn_parameters", 14), model.variable("rnn_state")
    x = model.op("expand_dims", "frames", model.data, axis=1)
    model.op("RNN", "rnn", x, *arrays, mode="rnn_tanh", state_size=2, num_layers=1)
    with pytest.raises(nl.ShapeError, match="steps of a sequence"):
        model.load(input=3)


def test_an_unrolled_cell(model):
    steps = model.op("SliceChannel", "steps", model.data, num_outputs=2, squeeze_axis=1)
    state, arrays = model.op("_zeros", "begin_state", shape=(0, 2)), (model.array("i", 2, 3), model.array("h", 2, 2))
    for step in range(2):
        inputs = zip(([steps[0], step, 0], state), arrays, strict=True)
        parts = [model.op("FullyConnected", "fc", *pair, num_hidden=2, no_bias=True) for pair in inputs]
        state = model.op("tanh", "state", model.op("_plus", "sum", *parts))
    close(model.load()(normal(9, 2, 3)), recurrence(normal(9, 2, 3), model.arrays["i"], model.arrays["h"])[:, -1])


def test_indices_are_checked(model):
    model.op("Embedding", "words", model.data, model.array("words_weight", 4, 2), input_dim=4, output_dim=2)
    close(model.load()([3, 0]), model.arrays["words_weight"][[3, 0]])
    with pytest.raises(nl.DataError, match="0 to 3"):
        model.load()([4, 0])
    with pytest.raises(nl.ShapeError, match="padding"):
        model.load(input="Varying")


def test_the_parts_of_a_cut_make_the_whole(net):
    close(net.take("conv2", -1)(net.take("relu1_output")(IMAGES)), net(IMAGES))
    sized = net.changed(input=(3, 8, 8), output=nl.NetDecoder.classes(list("abcde")))
    assert sized.take("fc1", "softmax").input_shapes == {"Input": (4,)}
    assert (sized.take("fc1", -1).classes, sized.take("fc1").classes) == (list("abcde"), None)
    assert list(net.take(["pool", "conv1"])(IMAGES)) == ["pool", "conv1"]
    assert set(net.take("conv1").arrays) == {"conv1_weight"}
    with pytest.raises(nl.OptionError, match="Did you mean 'relu1'"):
        net.take("relu")
    with pytest.raises(nl.OptionError, match="does not lead"):
        net.take("fc1", "conv1")


def test_a_cut_that_a_path_goes_around_is_refused(model):
    model.op("elemwise_add", "sum", model.data, model.op("relu", "b", model.op("tanh", "a", model.data)))
    with pytest.raises(nl.OptionError, match="goes around"):
        model.load().take("b", "sum")


def test_an_image_encoder_needs_its_scale(net, tmp_path):
    vague = nl.NetEncoder.image((8, 8))
    net.save(tmp_path / "net.netlink")
    for attempt in (
        lambda: nl.load(tmp_path / "model-symbol.json", input=vague),
        lambda: nl.load(tmp_path / "net.netlink", input=vague),
        lambda: nl.NetChain([[nl.PoolingLayer(2), net], 2], input=vague),
    ):
        with pytest.raises(nl.OptionError, match="scale=255"):
            attempt()
    pixels = IMAGES.astype(np.uint8)
    close(net.changed(input=nl.NetEncoder.image((8, 8), scale=255))(pixels.transpose(0, 2, 3, 1)), net(pixels))


def two_colours(count):
    labels = np.arange(count) % 2
    images = np.random.default_rng(1).uniform(0, 100, (count, 3, 8, 8))
    images[np.arange(count), labels] += 150
    return images, np.array(["red", "green"])[labels]


def test_a_new_head_on_a_frozen_base(net, tmp_path):
    base, data = net.take("flat"), two_colours(64)
    tuned = nl.NetChain({"base": base, "head": nl.LinearLayer(), "end": nl.SoftmaxLayer()})
    options = {"max_training_rounds": 30, "learning_rate": 0.1, "progress": False}
    tuned = nl.NetTrain(tuned, data, learning_rate_multipliers={"base": 0}, **options)
    assert list(tuned(data[0])) == list(data[1])
    assert all(np.array_equal(tuned.arrays[f"base/{name}"], array) for name, array in base.arrays.items())
    tuned.save(tmp_path / "tuned.netlink")
    for again in (nl.load(tmp_path / "tuned.netlink"), pickle.loads(pickle.dumps(tuned))):
        close(again(data[0], "Probabilities"), tuned(data[0], "Probabilities"))


@pytest.mark.parametrize("frozen", [{"conv1": 0, "bn1": 0}, [(slice(None, "conv2"), 0)]])
def test_the_whole_net_trains_by_cross_entropy_and_nodes_can_be_frozen(net, frozen):
    data = IMAGES, np.arange(9) % 5
    trained = nl.NetTrain(net, data, learning_rate_multipliers=frozen, max_training_rounds=2, progress=False)
    moved = {name for name, array in net.arrays.items() if not np.array_equal(trained.arrays[name], array)}
    assert moved == {"conv2_weight", "fc1_weight", "fc1_bias"}
    assert trained.classes == list(range(5))


def test_arrays_can_start_afresh(net):
    fresh = nl.NetInitialize(net, all=True, input=(3, 8, 8)).arrays
    assert (fresh["bn1_gamma"].min(), fresh["bn1_moving_var"].min(), fresh["fc1_bias"].max()) == (1, 1, 0)
    assert 0.2 < fresh["conv1_weight"].std() < 0.35


def test_a_saved_import_of_the_first_release_opens(net):
    saved = nl.load(Path(__file__).with_name("imported-1.netlink"))
    close(saved(IMAGES), net.with_arrays(saved.arrays)(IMAGES))


def test_the_example_fine_tunes(engine):
    if engine == "torch":
        pytest.skip("one engine is enough")
    script = Path(__file__).parents[2] / "examples/finetune_imported.py"
    output = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True).stdout
    assert float(re.search(r"Accuracy on digits 5 to 9: ([\d.]+)%", output)[1]) > 85


@pytest.mark.parametrize(("mode", "gates", "ways"), [("lstm", 4, 2), ("gru", 3, 1)])
def test_a_stacked_rnn_drops_between_its_layers_in_training_alone(tmp_path, mode, gates, ways):
    def trained(probability):
        model = Model(tmp_path, f"stack{probability}")
        count = ways * gates * 2 * ((3 + 2 + 2) + 2 * (2 * ways + 2 + 2))
        steps = model.op("SwapAxis", "swap", model.data, dim1=0, dim2=1)
        states = [model.op("_zeros", f"state{k}", shape=(3 * ways, 0, 2)) for k in range(1 + (mode == "lstm"))]
        options = {"mode": mode, "state_size": 2, "num_layers": 3, "bidirectional": ways == 2, "state_outputs": True}
        arrays = model.array("rnn_parameters", count, value=normal(count) / 2)
        node, *_ = model.op("RNN", "rnn", steps, arrays, *states, p=probability, **options)
        joined = model.op("Concat", "all", [node, 0, 0], [node, 1, 0], dim=0, num_args=2)
        model.op("SwapAxis", "back", joined if ways == 1 else [node, len(states), 0], dim1=0, dim2=1)
        net = model.load(input=(4, 3))
        options = {"max_training_rounds": 3, "method": "SGD", "learning_rate": 0.1, "progress": False}
        data = normal(6, 4, 3), normal(6, *net.output_shapes["Output"], seed=1)
        return net(data[0]), nl.NetTrain(net, data, **options).arrays["rnn_parameters"]

    (outputs, arrays), (_, hardly), (same, dropped) = map(trained, (0, 1e-9, 0.5))
    close(same, outputs)
    close(hardly, arrays)
    assert np.abs(dropped - arrays).max() > 1e-3
