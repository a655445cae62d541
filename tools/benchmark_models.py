"""Batch evaluation of imported models: netlink against stock MXNet and ONNX Runtime, from NumPy to NumPy.

    python tools/stock_mxnet.py zoo ZOO        (with the stock interpreter)
    python tools/benchmark_models.py --stock STOCK_PYTHON ZOO/* OTHER_MODEL_FOLDERS…

Each folder holds a checkpoint, and an expected.npz whose "input" gives the shape. The programs take turns.
A time is the median of all calls; the ratios in brackets compare the fastest calls.
"""

import argparse
import os
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

import numpy as np
from timing import call_times

import netlink as nl
from netlink.engine.cores import thread_count


@contextmanager
def stock(python, symbol, batch, threads=None):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "MXNET_"))}
    environment.update({"OMP_NUM_THREADS": str(threads)} if threads else {})
    prefix, shape = str(symbol).removesuffix("-symbol.json"), ",".join(map(str, batch.shape))
    command = [python, Path(__file__).with_name("stock_mxnet.py"), "time", prefix, shape]
    with Popen(command, env=environment, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, text=True) as process:

        def turn(seconds):
            print(seconds, file=process.stdin, flush=True)
            return [float(each) for each in process.stdout.readline().split()] or sys.exit(f"{command} failed.")

        yield turn


def onnx_runtime(net, batch):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    with tempfile.TemporaryDirectory() as folder:
        net.export(f"{folder}/net.onnx", input=batch.shape[1:])
        session = onnxruntime.InferenceSession(f"{folder}/net.onnx", options)
    return partial(call_times, partial(session.run, None, {session.get_inputs()[0].name: batch}))


def measure(folder, options):
    (symbol,) = folder.glob("*-symbol.json")
    shape = np.load(folder / "expected.npz")["input"].shape[1:]
    net, batch = nl.load(symbol), np.random.default_rng(0).random((options.batch, *shape), np.float32)
    with stock(options.stock, symbol, batch) as usual, stock(options.stock, symbol, batch, thread_count()) as tuned:
        programs = [partial(call_times, partial(net, batch)), usual, tuned]
        programs += [] if options.no_onnx else [onnx_runtime(net, batch)]
        times = [[] for _ in programs]
        for turn in range(options.turns + 1):
            for program, found in zip(programs, times, strict=True):
                time.sleep(0.1)  # for the threads of the one before to stop spinning
                seconds = program(options.seconds)
                found += seconds if turn else []  # the first turn warms up
    nl.shutdown()
    (ours, best), *peers = [(np.median(found), min(found)) for found in times]
    return [f"{ours * 1000:.4g}", *(f"{median / ours:.2f}x ({least / best:.2f}x)" for median, least in peers)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--stock", required=True, help="a Python with mxnet==1.9.1 and numpy==1.23.5")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=0.3, help="the least length of a turn")
    parser.add_argument("--turns", type=int, default=10)
    parser.add_argument("--no-onnx", action="store_true")
    options = parser.parse_args()
    print(f"Milliseconds for a batch of {options.batch} on {thread_count()} cores, and netlink's speed-up.\n")
    titles = ["model", "netlink", "MXNet, defaults", "MXNet, all cores", *["ONNX Runtime"] * (not options.no_onnx)]
    print("| " + " | ".join(titles) + " |\n" + "|---" * len(titles) + "|")
    for folder in options.folders:
        print("| " + " | ".join([folder.name, *measure(folder, options)]) + " |", flush=True)


if __name__ == "__main__":
    main()
