"""Batch evaluation of imported models: netlink against stock MXNet and ONNX Runtime, from NumPy to NumPy.

    python tools/stock_mxnet.py zoo ZOO        (with the stock interpreter)
    python tools/benchmark_models.py --stock STOCK_PYTHON ZOO/* OTHER_MODEL_FOLDERS…

Each folder holds a checkpoint, and an expected.npz whose "input" gives the shape. Times are the best of several.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import netlink as nl
from netlink.engine.cores import thread_count


def best(function, seconds):
    function()
    times = []
    while len(times) < 2 or sum(times) < seconds:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def stock(python, symbol, batch, seconds, threads=None):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "MXNET_"))}
    environment.update({"OMP_NUM_THREADS": str(threads)} if threads else {})
    prefix, shape = str(symbol).removesuffix("-symbol.json"), ",".join(map(str, batch.shape))
    command = [python, Path(__file__).with_name("stock_mxnet.py"), "time", prefix, shape, str(seconds)]
    return float(subprocess.run(command, env=environment, capture_output=True, check=True).stdout)


def onnx_runtime(net, batch, seconds):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    with tempfile.TemporaryDirectory() as folder:
        net.export(f"{folder}/net.onnx", input=batch.shape[1:])
        session = onnxruntime.InferenceSession(f"{folder}/net.onnx", options)
    return best(lambda: session.run(None, {session.get_inputs()[0].name: batch}), seconds)


def measure(folder, options):
    (symbol,) = folder.glob("*-symbol.json")
    shape = np.load(folder / "expected.npz")["input"].shape[1:]
    net, batch = nl.load(symbol), np.random.default_rng(0).random((options.batch, *shape), np.float32)
    ours = best(lambda: net(batch), options.seconds)
    peers = [stock(options.stock, symbol, batch, options.seconds, threads) for threads in (None, thread_count())]
    peers += [] if options.no_onnx else [onnx_runtime(net, batch, options.seconds)]
    return [f"{ours * 1000:.2f}", *(f"{each * 1000:.2f} ({each / ours:.2f}x)" for each in peers)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--stock", required=True, help="a Python with mxnet==1.9.1 and numpy==1.23.5")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=2, help="how long to time each program")
    parser.add_argument("--no-onnx", action="store_true")
    options = parser.parse_args()
    print(f"Milliseconds for a batch of {options.batch} on {thread_count()} cores, and netlink's speed-up.\n")
    titles = ["model", "netlink", "MXNet, defaults", "MXNet, all cores", *["ONNX Runtime"] * (not options.no_onnx)]
    print("| " + " | ".join(titles) + " |\n" + "|---" * len(titles) + "|")
    for folder in options.folders:
        print("| " + " | ".join([folder.name, *measure(folder, options)]) + " |", flush=True)


if __name__ == "__main__":
    main()
