"""Time a warm call of a tiny net against the bare round trip to its worker, and large batches against theirs."""

import statistics
import time
from collections.abc import Callable

import numpy as np

import netlink as nl
from netlink.devices import place


def median_seconds(calls: dict[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """The calls take turns, so that a change in the machine's load falls on all of them."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(15):
        for name, call in calls.items():
            started = time.perf_counter()
            for _ in range(repeats):
                call()
            times[name].append((time.perf_counter() - started) / repeats)
    return {name: statistics.median(each) for name, each in times.items()}


def bare(net: nl.Net, examples: np.ndarray, batch_size: int) -> Callable[[], object]:
    """The engine's share: batches that are already checked and encoded go to the worker and come back."""
    dataset, _ = net.evaluation.encode(examples)
    program, placement = net.evaluation.compile_for(dataset, None).program, place()
    feeds = [dataset.feed(rows, np.float32) for rows in np.arange(len(dataset)).reshape(-1, batch_size)]
    return lambda: [placement.evaluate(program, feed) for feed in feeds]


def main() -> None:
    random = np.random.default_rng(0)
    tiny = nl.NetInitialize(nl.NetChain([2, nl.Ramp, 10, nl.SoftmaxLayer()], input=150)).prepare()
    classifier = tiny.changed(output=nl.NetDecoder.classes(range(10))).prepare()
    x = random.random(150, np.float32)
    calls = {"worker alone": bare(tiny, x[None], 1), "array": lambda: tiny(x), "class": lambda: classifier(x)}
    for name, seconds in median_seconds(calls, 1000).items():
        print(f"one example, 150-2-10, {name}: {seconds * 1e6:.1f} µs")

    layers = [nl.ConvolutionLayer(20, 5), nl.Ramp, nl.PoolingLayer(2, stride=2)]
    layers += [nl.ConvolutionLayer(50, 5), nl.Ramp, nl.PoolingLayer(2, stride=2), 500, nl.Ramp, 10]
    lenet = nl.NetInitialize(nl.NetChain(layers, input=nl.NetEncoder.image(28, color_space="Grayscale")))
    images = random.integers(0, 256, (4096, 28, 28), np.uint8)
    seconds = median_seconds({"call": lambda: lenet(images, batch_size=64), "bare": bare(lenet, images, 64)}, 1)
    print(
        f"LeNet: {len(images) / seconds['call']:,.0f} images/s, {seconds['bare'] / seconds['call']:.0%} of the worker's"
    )


if __name__ == "__main__":
    main()
