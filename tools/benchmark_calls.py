"""What users wait for besides training steps: imports, a whole script, evaluation, memory, and two trainings at once.

    python tools/benchmark_calls.py [--keras-python PYTHON] [start] [evaluation] [memory] [together]

Keras needs an interpreter of its own, with keras and jax. Contenders take turns, and the median turn counts.
"""

import argparse
import io
import os
import statistics
import subprocess
import sys
import time
import warnings
from pathlib import Path

from workloads import WORKLOADS, netlink_net, torch_module

DIGITS = Path(__file__).parents[1] / "netlink/data/digits/digits.csv.gz"
LOAD_DIGITS = f"""
import numpy as np
rows = np.loadtxt({str(DIGITS)!r}, np.float32, delimiter=",")
x, y = rows[:, :-1].reshape(-1, 1, 8, 8) / 16, rows[:, -1].astype(int)
"""
# The demo's net: ten rounds of Adam in batches of 32, then predictions.
SCRIPTS = {
    "netlink": """
import netlink as nl
net = nl.NetChain([nl.ConvolutionLayer(32, 3, padding=1), nl.Ramp, nl.PoolingLayer(2, stride=2), 64, nl.Ramp, 10,
                   nl.SoftmaxLayer()])
trained = nl.NetTrain(net, (x, y), max_training_rounds=10, batch_size=32, learning_rate=1e-3, progress=False)
assert (trained(x) == y).mean() > 0.9
""",
    "PyTorch": """
import torch
from torch import nn
net = nn.Sequential(nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(512, 64),
                    nn.ReLU(), nn.Linear(64, 10))
x, y, optimizer = torch.from_numpy(x), torch.from_numpy(y), torch.optim.Adam(net.parameters())
for _ in range(10):
    for rows in torch.randperm(len(x)).split(32):
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(x[rows]), y[rows]).backward()
        optimizer.step()
assert (net(x).argmax(1) == y).float().mean() > 0.9
""",
    "Keras": """
import keras
from keras.layers import Conv2D, Dense, Flatten, MaxPooling2D
net = keras.Sequential([Conv2D(32, 3, padding="same", activation="relu"), MaxPooling2D(2), Flatten(),
                        Dense(64, activation="relu"), Dense(10, activation="softmax")])
net.compile("adam", "sparse_categorical_crossentropy")
x = x.reshape(-1, 8, 8, 1)
net.fit(x, y, epochs=10, batch_size=32, verbose=0)
assert (net.predict(x, verbose=0).argmax(1) == y).mean() > 0.9
""",
}
LENET = """
import netlink as nl, workloads
lenet = workloads.WORKLOADS["lenet"]
results = nl.NetTrain(workloads.netlink_net(lenet), lenet.data(), time_goal=4, progress=False).training
print(1000 * results.training_seconds / results.total_batches)
"""
MEMORY = """
import numpy as np, netlink as nl
from pathlib import Path
from netlink import engine
x = np.random.default_rng(0).random((300_000, 784), np.float32)
net = nl.NetChain([256, nl.Ramp, 10, nl.SoftmaxLayer()])
nl.NetTrain(net, (x, np.arange(len(x)) % 10), max_training_rounds=1, validation_set=0.1, progress=False)(x)
children = [pid for task in Path("/proc/self/task").iterdir() for pid in (task / "children").read_text().split()]
peaks = [int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) for pid in ("self", *children)]
print(f"{x.nbytes / 1e6:.0f} MB of data; peaks of the script and its workers, added: {sum(peaks) * 1024 / 1e6:.0f} MB")
"""


def race(title, contenders, unit, turns=7, calls=1):
    """Print each contender's median time, and its ratio to the first's."""
    times = {name: [] for name in contenders}
    for _ in range(turns):
        for name, function in contenders.items():
            time.sleep(0.05)  # until the last contender's threads have stopped spinning
            function()
            started = time.perf_counter()
            for _ in range(calls):
                function()
            times[name].append((time.perf_counter() - started) / calls)
    medians = {name: statistics.median(values) * {"s": 1, "ms": 1e3, "µs": 1e6}[unit] for name, values in times.items()}
    first = next(iter(medians.values()))
    print(
        f"{title:26}",
        *(f"{name} {median:.3g} {unit} ({median / first:.2f}x)" for name, median in medians.items()),
        sep="  ",
    )


def start(keras_python):
    def running(code, python=sys.executable):
        return lambda: subprocess.run([python, "-c", code], check=True, env={**os.environ, "KERAS_BACKEND": "jax"})

    imports = ("import numpy", "import numpy, netlink", "import netlink; netlink.NetTrain")
    race("imports", {code: running(code) for code in imports}, "ms")
    pythons = {"netlink": sys.executable, "PyTorch": sys.executable, "Keras": keras_python}
    race("whole script", {name: running(LOAD_DIGITS + SCRIPTS[name], py) for name, py in pythons.items() if py}, "s", 3)


def evaluators(workload, x):
    import onnxruntime
    import torch

    import netlink as nl

    net = nl.NetInitialize(netlink_net(workload))
    plain, tuned = (torch.nn.Sequential(torch_module(workload), torch.nn.Softmax(1)).eval() for _ in range(2))
    layout = torch.channels_last if len(workload.shape) == 3 else torch.contiguous_format
    tuned = tuned.to(memory_format=layout) if len(workload.shape) == 3 else tuned
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        axes = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "dynamo": False}
        torch.onnx.export(plain, (torch.from_numpy(x[:1]),), file, **axes)
    session = onnxruntime.InferenceSession(file.getvalue())

    @torch.inference_mode()
    def with_torch(module, layout):
        parts = torch.from_numpy(x).split(4 * workload.batch_size)
        return [module(part.contiguous(memory_format=layout)).numpy() for part in parts]

    return {
        "netlink": lambda: net(x if len(x) > 1 else x[0]),
        "PyTorch": lambda: with_torch(plain, torch.contiguous_format),
        "channels-last": lambda: with_torch(tuned, layout),
        "ONNX Runtime": lambda: session.run(None, {"x": x}),
    }


def evaluation():
    for name, workload in WORKLOADS.items():
        x, _ = workload.data(max(4, workload.steps // 10))
        race(f"{name}, {len(x)} examples", evaluators(workload, x), "ms", 5)
        if name in ("tiny", "lenet"):
            race(f"{name}, one example", evaluators(workload, x[:1]), "µs", calls=500)


def together():
    command = [sys.executable, "-c", LENET]
    for count in (1, 2):
        runs = [subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parent) for _ in range(count)]
        print(f"{count} at once: LeNet takes", *(f"{float(run.communicate()[0]):.1f}" for run in runs), "ms per step")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["start", "evaluation", "memory", "together"])
    parser.add_argument("--keras-python", help="an interpreter that has Keras and JAX")
    arguments = parser.parse_args()
    parts = {
        "start": lambda: start(arguments.keras_python),
        "evaluation": evaluation,
        "together": together,
        "memory": lambda: subprocess.run([sys.executable, "-c", MEMORY], check=True),
    }
    for part in arguments.parts:
        parts[part]()
