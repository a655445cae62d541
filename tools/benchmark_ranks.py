"""Two one-core ranks against one, on a compute-bound net at the same total batch. Needs Linux and PyTorch.

python tools/benchmark_ranks.py [--ranks 2] [--repeats 3]
"""

import argparse
import os
import socket
import subprocess
import sys

import numpy as np

import netlink as nl

BATCH, STEPS = 256, 6


def serve() -> None:
    """Train once for each line of input, and print the examples a second."""
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[int(os.environ.get("LOCAL_RANK", 0)) % len(cores)]])
    random = np.random.default_rng(0)
    data = (random.normal(size=(BATCH * STEPS, 3, 16, 16)).astype(np.float32), random.integers(10, size=BATCH * STEPS))
    convolutions = [[nl.ConvolutionLayer(64, 3), nl.Ramp] for _ in range(4)]
    net = nl.NetChain([*convolutions, nl.AggregationLayer("Mean", (1, 2)), 10, nl.SoftmaxLayer()])
    for _ in sys.stdin:
        results = nl.NetTrain(net, data, batch_size=BATCH, max_training_rounds=3, engine="torch", progress=False)
        print(results.training.examples_per_second, flush=True)


def start(ranks: int, connected: bool = True) -> list[subprocess.Popen[str]]:
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    job = {
        "WORLD_SIZE": str(ranks if connected else 1),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "NETLINK_THREADS": "1",
    }
    return [
        subprocess.Popen(
            [sys.executable, __file__, "--serve"],
            env={**os.environ, **job, "RANK": str(rank), "LOCAL_RANK": str(rank)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(ranks)
    ]


def speed(job: list[subprocess.Popen[str]]) -> float:
    for process in job:
        print(file=process.stdin, flush=True)
    return min(float(process.stdout.readline()) for process in job)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        return serve()
    ranks = arguments.ranks
    # Processes that exchange nothing show what the machine itself allows.
    jobs = [start(1), start(ranks), start(ranks, connected=False)]
    _, *timed = [[speed(job) for job in jobs] for _ in range(1 + arguments.repeats)]  # the first warms up
    ratios = [(together / alone, ranks * apart / alone) for alone, together, apart in timed]
    for (alone, *_), (together, apart) in zip(timed, ratios, strict=True):
        print(f"1 rank: {alone:.0f} examples a second; {ranks} ranks: {together:.2f}x; unconnected: {apart:.2f}x")
    print("median: {:.2f}x; unconnected: {:.2f}x".format(*np.median(ratios, axis=0)))
    for process in (process for job in jobs for process in job):
        process.communicate()


if __name__ == "__main__":
    main()
