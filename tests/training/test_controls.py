import numpy as np
import pytest

import netlink as nl
from tests.training.problems import blobs, classifier, cross_entropy, line, train

pytestmark = pytest.mark.usefixtures("engine")

NESTED = nl.NetInitialize(
    nl.NetChain(
        {"base": {"dense": 6, "norm": nl.BatchNormalizationLayer(), "tanh": nl.Tanh}, "middle": 5, "head": 3},
        input=4,
    )
)


@pytest.mark.parametrize(
    ("multipliers", "frozen"),
    [
        ({"base": 0}, ("base/",)),
        ({0: 0, -1: 0}, ("base/", "head/")),
        ([(slice(0, 2), 0)], ("base/", "middle/")),
        ({range(1, 3): 0}, ("middle/", "head/")),
        ({("base", "norm"): 0}, ("base/norm/",)),
        ({"head/weights": 0}, ("head/weights",)),
        ({"head": 1, None: 0}, ("base/", "middle/")),
    ],
)
def test_zero_freezes_arrays_and_moving_statistics(multipliers, frozen):
    x, labels = blobs()
    trained = train(NESTED, (x, np.eye(3)[labels]), learning_rate_multipliers=multipliers, method=nl.Adam(l2=0.1))
    unchanged = {name for name, array in NESTED.arrays.items() if np.array_equal(array, trained.arrays[name])}
    assert unchanged == {name for name in NESTED.arrays if name.startswith(frozen)}


def test_a_bias_learns_beside_frozen_weights():
    x = np.zeros((16, 1, 3, 3))  # not vectors, which would go past oneDNN
    for layer, target in ((nl.LinearLayer(1), np.ones((16, 1))), (nl.ConvolutionLayer(1, 3), np.ones((16, 1, 1, 1)))):
        trained = train(
            layer, (x, target), 1, method="SGD", learning_rate=0.1, learning_rate_multipliers={"weights": 0}
        )
        assert trained.arrays["biases"] == pytest.approx([0.2])


def test_multipliers_and_the_schedule_scale_the_rate():
    seen = []

    def schedule(progress):
        seen.append(progress)
        return 1 - progress

    x = np.ones((8, 1))
    net = nl.LinearLayer(1, input=1).with_arrays({"weights": [[0]], "biases": [0]})
    options = {"learning_rate_schedule": schedule, "learning_rate_multipliers": {"biases": 0.5}}
    trained = train(net, (x, 100 * x), batch_size=4, method="SignSGD", learning_rate=1, **options)
    assert seen == [0, 0.25, 0.5, 0.75]
    assert (trained.arrays["weights"].item(), trained.arrays["biases"].item()) == (2.5, 1.25)


def test_weighted_losses_of_several_outputs():
    x, labels = blobs()
    net = nl.NetGraph(
        {"body": [8, nl.Ramp], "kind": [nl.LinearLayer(), nl.SoftmaxLayer()], "size": nl.LinearLayer()},
        [("body", "kind", nl.NetPort("class")), ("body", "size", nl.NetPort("amount"))],
    )
    losses = {"class": nl.CrossEntropyLossLayer(), "amount": (nl.MeanSquaredLossLayer(), 0.25)}
    trained = train(net, {"Input": x, "class": labels, "amount": x[:, 0]}, 1, loss_function=losses, learning_rate=0)
    assert list(trained(x)) == ["class", "amount"]
    entropy = cross_entropy(lambda x, what: trained(x, what)["class"], x, labels)
    squared = np.mean((trained(x)["amount"] - x[:, 0]) ** 2)
    assert trained.training.round_losses == pytest.approx([entropy + 0.25 * squared], rel=1e-4)


@pytest.mark.parametrize("loss_function", [None, "Loss"])
def test_a_port_that_is_a_loss(loss_function):
    x, y = line()
    net = nl.NetGraph({"model": nl.LinearLayer(()), "loss": nl.MeanSquaredLossLayer()}, [("model", "loss")])
    trained = train(net, {"Input": x, "Target": y}, 50, loss_function=loss_function, learning_rate=0.1)
    np.testing.assert_allclose(trained["model"].arrays["weights"], [[1, -2, 0.5]], atol=0.01)


def test_patience():
    x, labels = blobs()
    options = {"validation_set": (x, (labels + 1) % 3), "stopping_criterion": {"criterion": "Loss", "patience": 3}}
    results = train(classifier(), (x, labels), 100, **options).training
    assert (results.stop_reason, results.total_rounds) == ("stopping_criterion", results.best_round + 3)


def test_a_measurement_as_the_criterion_picks_the_best_net():
    held = blobs(seed=1)
    trained = train(
        classifier(), blobs(), 100, validation_set=held, stopping_criterion=nl.StoppingCriterion("Accuracy", 2)
    )
    accuracies = trained.training.measurements["Accuracy"]
    assert len(accuracies) == trained.training.total_rounds < 100
    assert nl.NetMeasurements(trained, held, "Accuracy") == max(accuracies)


@pytest.mark.parametrize("stop", [lambda report: True, lambda report: "StopTraining", lambda report: report.stop()])
def test_a_progress_function_sees_each_round_and_may_stop(stop):
    nets = []

    def watch(report):
        nets.append(report.net)
        return stop(report) if report.round == 3 else None

    trained = train(classifier(), blobs(), 10, progress_function=watch)
    assert (trained.training.stop_reason, len(nets)) == ("progress_function", 3)
    assert nets[0] != nets[2] == trained


def test_statistics_move_behind_frozen_scaling_and_biases():
    x = np.full((16, 2), 4.0)
    net = nl.NetChain([nl.BatchNormalizationLayer(momentum=0.5), 2])
    trained = train(net, (x, x), 1, learning_rate_multipliers={"0/scaling": 0, "0/biases": 0})
    assert trained.arrays["0/moving_mean"] == pytest.approx([2, 2])
