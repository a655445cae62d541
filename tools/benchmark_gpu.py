"""Training steps per second on a GPU: public NetTrain on the bridge against PyTorch and JAX.

    python tools/benchmark_gpu.py [--jax-python PYTHON] [WORKLOAD ...]

Each contender trains each workload in a fresh process, with Adam, shuffled batches of the same size and true 32-bit
products. netlink's time is that of a whole NetTrain call, with sending the data, warming up and capturing. The peers'
is their bare loop, compiled and warm, with the data already on the card. "First step" is a whole NetTrain call of one
batch in a fresh process. `--device CPU` checks the script where there is no card.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import time
from functools import partial

import numpy as np
from workloads import RAMP, WORKLOADS, Workload, netlink_net, normalized, torch_module


def resnet_50():
    """Its first pooling has the 2 x 2 window of the other workloads, with the usual stride and size of result."""
    layers = [*normalized(64, 7, 2), RAMP, ("pool",)]
    for width, count in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(count):
            stride = 2 if block == 0 and width > 64 else 1
            body = [*normalized(width, 1), RAMP, *normalized(width, 3, stride), RAMP, *normalized(4 * width, 1)]
            layers += [("residual", body, [] if block else normalized(4 * width, 1, stride)), RAMP]
    return Workload([*layers, ("mean",), ("linear", 1000)], (3, 224, 224), 128, 8)


EVERY_WORKLOAD = {**WORKLOADS, "resnet-50": resnet_50()}
_DATA_BYTES = 200 << 20


def examples(workload, options):
    affordable = _DATA_BYTES // (4 * workload.batch_size * math.prod(workload.shape))
    return workload.data(2 if options.device == "CPU" else max(4, min(affordable, 3000)))


def netlink_speed(workload, options):
    import netlink as nl

    (x, labels), size = examples(workload, options), workload.batch_size
    train = partial(nl.NetTrain, netlink_net(workload), batch_size=size, learning_rate=1e-3, progress=False)
    train = partial(train, target_device=options.device, engine="torch", fallback=False)
    started = time.perf_counter()
    train((x[:size], labels[:size]), max_training_rounds=1)
    first_step, started = time.perf_counter() - started, time.perf_counter()
    steps = train((x, labels), time_goal=options.seconds).training.total_batches
    return {"speed": steps / (time.perf_counter() - started), "first step": first_step}


def loop_speed(one_round, seconds):
    """`one_round` waits for the card as it ends, and returns its number of steps."""
    one_round(), one_round()
    steps, started = 0, time.perf_counter()
    while time.perf_counter() - started < seconds:
        steps += one_round()
    return {"speed": steps / (time.perf_counter() - started)}


def torch_speed(workload, options, compiled=False):
    import torch

    torch.backends.cudnn.allow_tf32 = options.peers_tf32
    device = "cuda" if options.device == "GPU" else "cpu"
    x, labels = (torch.from_numpy(array).to(device) for array in examples(workload, options))
    module = torch_module(workload).to(device)
    optimizer = torch.optim.Adam(module.parameters(), fused=True)
    forward = torch.compile(module, mode="reduce-overhead") if compiled else module

    def one_round():
        for rows in torch.randperm(len(x), device=device).split(workload.batch_size):
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(forward(x[rows]), labels[rows])
            loss.backward()
            optimizer.step()
        loss.item()
        return len(x) // workload.batch_size

    return loop_speed(one_round, options.seconds)


def jax_scores(layers, x, array):
    """`array(*shape)` gives the net's next array. Images have their channels last, as XLA prefers."""
    import jax
    from jax import lax
    from jax import numpy as jnp

    def convolution(x, channels, kernel, stride, padding):
        weights, layout = array(kernel, kernel, x.shape[-1], channels), ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(x, weights, (stride,) * 2, [(padding,) * 2] * 2, dimension_numbers=layout)

    def linear(x, size):
        x = x.reshape(len(x), -1)
        return x @ array(x.shape[1], size) + array(size)

    def norm(x):
        """It keeps no moving statistics, which is in JAX's favour."""
        standard = jax.nn.standardize(x, tuple(range(x.ndim - 1)), epsilon=1e-3)
        return standard * (1 + array(x.shape[-1])) + array(x.shape[-1])

    def lstm(x, size):
        drives, weights = x.swapaxes(0, 1) @ array(x.shape[2], 4 * size) + array(4 * size), array(size, 4 * size)

        def advance(state, drive):
            enter, keep, new, leave = jnp.split(drive + state[0] @ weights, 4, 1)
            cell = jax.nn.sigmoid(keep) * state[1] + jax.nn.sigmoid(enter) * jnp.tanh(new)
            return (jax.nn.sigmoid(leave) * jnp.tanh(cell), cell), None

        return lax.scan(advance, (jnp.zeros((len(x), size)),) * 2, drives)[0][0]

    functions = {
        "linear": linear,
        "ramp": jax.nn.relu,
        "norm": norm,
        "convolution": lambda x, *sizes: convolution(x, *sizes) + array(sizes[0]),
        "bare convolution": convolution,
        "pool": lambda x: lax.reduce_window(x, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID"),
        "mean": lambda x: x.mean((1, 2)),
        "lstm": lstm,
        "residual": lambda x, body, shortcut: jax_scores(body, x, array) + jax_scores(shortcut, x, array),
    }
    for kind, *sizes in layers:
        x = functions[kind](x, *sizes)
    return x


def jax_speed(workload, options):
    import jax
    from jax import numpy as jnp

    jax.config.update("jax_platforms", "cuda" if options.device == "GPU" else "cpu")
    if not options.peers_tf32:
        jax.config.update("jax_default_matmul_precision", "highest")
    x, labels = examples(workload, options)
    x, labels = jnp.asarray(np.moveaxis(x, 1, -1) if x.ndim == 4 else x), jnp.asarray(labels)
    random, arrays = np.random.default_rng(0), []

    def new_array(*shape):
        arrays.append(np.float32(random.normal(0, math.prod(shape[:-1]) ** -0.5 * (len(shape) > 1), shape)))
        return jnp.asarray(arrays[-1])

    jax.eval_shape(lambda x: jax_scores(workload.layers, x, new_array), x[:2])

    def loss(arrays, x, labels):
        remaining = iter(arrays)
        logs = jax.nn.log_softmax(jax_scores(workload.layers, x, lambda *shape: next(remaining)))
        return -jnp.take_along_axis(logs, labels[:, None], 1).mean()

    @partial(jax.jit, donate_argnums=0)
    def step(state, x, labels, order):
        arrays, means, squares, count = state
        rows, count = order[count % len(order)], count + 1
        gradients = jax.grad(loss)(arrays, x[rows], labels[rows])
        means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, gradients)
        squares = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, squares, gradients)
        rate = 1e-3 * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
        arrays = jax.tree.map(lambda w, m, v: w - rate * m / (jnp.sqrt(v) + 1e-8), arrays, means, squares)
        return arrays, means, squares, count

    state = (*([jnp.asarray(share * a) for a in arrays] for share in (1, 0, 0)), jnp.zeros((), int))

    def one_round():
        nonlocal state
        order = jnp.asarray(random.permutation(len(x)).reshape(-1, workload.batch_size))
        for _ in range(len(order)):
            state = step(state, x, labels, order)
        jax.block_until_ready(state)
        return len(order)

    return loop_speed(one_round, options.seconds)


CONTENDERS = {
    "netlink": netlink_speed,
    "plain loop": torch_speed,
    "torch.compile": partial(torch_speed, compiled=True),
    "JAX": jax_speed,
}


def measure(contender, name, options):
    """A contender that fails is shown as nan, with its last words."""
    python = options.jax_python if contender == "JAX" else sys.executable
    command = [python, __file__, *sys.argv[1:], "--measure", contender, name]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        print(f"{contender} failed on {name}:", *done.stderr.strip().splitlines()[-1:], file=sys.stderr)
        return {"speed": math.nan, "first step": math.nan}
    return json.loads(done.stdout.splitlines()[-1])


def compare(options):
    headings = (*CONTENDERS, "x plain", "x compiled", "first step, s")
    print(f"{'steps per second':16}", *(f"{heading:>14}" for heading in headings), sep="")
    leads = []
    for name in options.workloads or EVERY_WORKLOAD:
        results = [measure(contender, name, options) for contender in CONTENDERS]
        ours, plain, *compiled = speeds = [result["speed"] for result in results]
        ratios = ours / plain, ours / max(compiled) if all(map(math.isfinite, compiled)) else math.nan
        print(f"{name:16}", *(f"{n:14.2f}" for n in (*speeds, *ratios, results[0]["first step"])), sep="", flush=True)
        if name in WORKLOADS:
            leads.append(ratios)
    if leads:
        plain, compiled = (math.exp(statistics.mean(map(math.log, column))) for column in zip(*leads, strict=True))
        print(f"Geometric mean of {len(leads)}, without resnet-50: {plain:.2f}x the plain loop (goal 8),", end=" ")
        print(f"{compiled:.2f}x the better compiled peer (goal 2.5).")
    print("The other goals: 1.2x the plain loop on resnet-50, and a first step within 10 s.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", help=", ".join(EVERY_WORKLOAD))
    parser.add_argument("--device", choices=["GPU", "CPU"], default="GPU")
    parser.add_argument("--seconds", type=float, default=10, help="of training, for each figure")
    parser.add_argument("--jax-python", default=sys.executable, help="an interpreter that has JAX")
    parser.add_argument("--peers-tf32", action="store_true", help="leave the peers their default use of TF32")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - EVERY_WORKLOAD.keys():
        parser.error(f"no workload is called {', '.join(unknown)}")
    if arguments.measure:
        print(json.dumps(CONTENDERS[arguments.measure[0]](EVERY_WORKLOAD[arguments.measure[1]], arguments)))
    else:
        compare(arguments)
