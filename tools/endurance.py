"""Does netlink stay flat over a long life, and grow in proportion with its input? Linux only.

    python tools/endurance.py [life] [growth]

Memory and open files are those of this process and its workers together.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np

import netlink as nl

RANDOM = np.random.default_rng(0)


def workers():
    return [pid for task in Path("/proc/self/task").iterdir() for pid in (task / "children").read_text().split()]


def megabytes(field="VmRSS"):
    statuses = (Path(f"/proc/{pid}/status").read_text() for pid in ("self", *workers()))
    return sum(int(status.split(f"{field}:")[1].split()[0]) for status in statuses) / 1024


def report(what):
    files = sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in ("self", *workers()))
    print(f"{what:22} {megabytes():5.0f} MB, {files} open files", flush=True)


def worker_seconds():
    tasks = (task for pid in workers() for task in Path(f"/proc/{pid}/task").iterdir())
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def life():
    for count in range(1, 501):
        side, channels, examples = RANDOM.integers((6, 2, 20), (12, 20, 80)).tolist()
        layers = [nl.ConvolutionLayer(channels, 3), nl.BatchNormalizationLayer(), nl.Ramp, 3, nl.SoftmaxLayer()]
        data = (RANDOM.normal(size=(examples, 1, side, side)), np.arange(examples) % 3)
        nl.NetTrain(nl.NetChain(layers), data, max_training_rounds=1, validation_set=0.2, progress=False)
        if count % 100 == 99:  # just before the worker is replaced, when it is largest
            report(f"{count} trainings")
    recurrent = nl.NetInitialize(nl.NetChain([nl.GatedRecurrentLayer(4), nl.SequenceLastLayer()], input=("Varying", 2)))
    dense = nl.NetInitialize(nl.NetChain([16, nl.Ramp, 3], input=5))
    for count in range(1, 100_001):
        examples, length = RANDOM.integers(1, (200, 20)).tolist()
        dense(np.ones((examples, 5))) if count % 10 else recurrent(np.ones((examples // 10 + 1, length, 2)))
        if count % 20_000 == 0:
            report(f"{count:,} evaluations")
    time.sleep(0.5)
    before = worker_seconds()
    time.sleep(5)
    print(f"idle workers use {(worker_seconds() - before) / 5:.3%} of a core")


def dense_job(examples=5000, layers=20, classes=100):
    net = nl.NetChain([*[32, nl.Tanh] * layers, classes, nl.SoftmaxLayer()])
    return net, (RANDOM.random((examples, 100), np.float32), np.arange(examples) % classes)


def sequence_job(length):
    net = nl.NetChain([nl.LongShortTermMemoryLayer(32), nl.SequenceLastLayer(), 2, nl.SoftmaxLayer()])
    lengths = RANDOM.integers(length // 2, length, 1000)
    return net, ([RANDOM.random((each, 8), np.float32) for each in lengths], lengths % 2)


def growth():
    jobs = {
        "examples": (20_000, lambda size: dense_job(examples=size)),
        "layers": (50, lambda size: dense_job(layers=size // 2)),
        "classes": (1000, lambda size: dense_job(classes=size)),
        "sequence length": (100, sequence_job),
    }
    for name, (usual, job) in jobs.items():
        for size in (usual, 10 * usual):
            nl.shutdown()
            nl.Ramp([0.0])  # a fresh worker, whose start is not timed
            net, data = job(size)
            Path("/proc/self/clear_refs").write_text("5")  # forgets this process's peak
            started = time.perf_counter()
            nl.NetTrain(net, data, max_training_rounds=1, progress=False)(data[0])
            print(f"{name:16}{size:8,}: {time.perf_counter() - started:5.2f} s, peak {megabytes('VmHWM'):4.0f} MB")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("life", "growth"):
        {"life": life, "growth": growth}[part]()
