"""Training steps per second on the CPU: public NetTrain against stock MXNet Gluon and PyTorch.

    python tools/benchmark_training.py [--gluon-python PYTHON] [--others] [WORKLOAD ...]

Stock MXNet needs an interpreter of its own, with mxnet==1.9.1 and NumPy below 1.24. Each contender lives in its own
process, and they take turns at one round of shuffled batches; the median turn counts. netlink's time is that of the
whole NetTrain call, with checking the data, sending it to the worker and binding. The peers' is the bare loop.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time

import numpy as np
from workloads import OTHER_WORKLOADS, WORKLOADS, gluon_block, netlink_net, torch_module

EVERY_WORKLOAD = {**WORKLOADS, **OTHER_WORKLOADS}


def netlink_round(workload, x, labels):
    import netlink as nl

    net = netlink_net(workload)
    options = {"batch_size": workload.batch_size, "learning_rate": 1e-3, "max_training_rounds": 1, "progress": False}
    return lambda: nl.NetTrain(net, (x, labels), **options)


def torch_round(workload, x, labels, tuned=False):
    import torch

    module, x, labels = torch_module(workload), torch.from_numpy(x), torch.from_numpy(labels)
    if tuned and x.ndim == 4:
        module, x = module.to(memory_format=torch.channels_last), x.contiguous(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(module.parameters(), fused=tuned or None)

    def run():
        for rows in torch.randperm(len(x)).split(workload.batch_size):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(module(x[rows]), labels[rows]).backward()
            optimizer.step()

    return run


def gluon_round(workload, x, labels):
    import mxnet as mx

    block, loss_of = gluon_block(workload), mx.gluon.loss.SoftmaxCrossEntropyLoss()
    block.initialize(mx.init.Xavier())
    block.hybridize(static_alloc=True, static_shape=True)
    loss_of.hybridize()
    trainer = mx.gluon.Trainer(block.collect_params(), "adam")

    def run():
        for rows in np.random.permutation(len(x)).reshape(-1, workload.batch_size):
            batch, targets = mx.nd.array(x[rows]), mx.nd.array(labels[rows])
            with mx.autograd.record():
                loss = loss_of(block(batch), targets)
            loss.backward()
            trainer.step(workload.batch_size)
        mx.nd.waitall()

    return run


CONTENDERS = {
    "netlink": netlink_round,
    "Gluon": gluon_round,
    "Gluon, all cores": gluon_round,
    "PyTorch": torch_round,
    "PyTorch, tuned": lambda *arguments: torch_round(*arguments, tuned=True),
}


def serve(contender):
    """Answer each workload's name with the milliseconds per step of one round."""
    current = None
    for name in map(str.strip, sys.stdin):
        workload = EVERY_WORKLOAD[name]
        if name != current:
            CONTENDERS[contender](workload, *workload.data(3))()  # loads the libraries and compiles the kernels
            current, run = name, CONTENDERS[contender](workload, *workload.data())
        started = time.perf_counter()
        run()
        print(1000 * (time.perf_counter() - started) / workload.steps, flush=True)


def start(contender, gluon_python):
    environment = dict(os.environ)
    if contender == "Gluon, all cores":
        environment["OMP_NUM_THREADS"] = str(len(os.sched_getaffinity(0)))
    python = gluon_python if contender.startswith("Gluon") else sys.executable
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([python, __file__, "--serve", contender], env=environment, **pipes)


def compare(names, gluon_python, turns):
    processes = {each: start(each, gluon_python) for each in CONTENDERS if gluon_python or "Gluon" not in each}
    print("ms per step (netlink's lead)".ljust(12), *(f"{each:>20}" for each in processes), sep="")
    leads = {each: [] for each in processes}
    for name in names:
        times = {each: [] for each in processes}
        for _ in range(turns):
            for each, process in processes.items():
                print(name, file=process.stdin, flush=True)
                times[each].append(float(process.stdout.readline()))
        medians = {each: statistics.median(values) for each, values in times.items()}
        for each, median in medians.items():
            leads[each].append(median / medians["netlink"])
        print(
            f"{name:28}",
            *(f"{medians[each]:12.3f} ({leads[each][-1]:4.2f}x)" for each in processes),
            sep="",
            flush=True,
        )
    print(f"{'geometric mean':28}", *(f"{statistics.geometric_mean(v):18.2f}x " for v in leads.values()), sep="")
    for process in processes.values():
        process.communicate()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", help=", ".join(EVERY_WORKLOAD))
    parser.add_argument("--others", action="store_true", help="the five workloads that netlink was not tuned on")
    parser.add_argument("--gluon-python", help="an interpreter that has stock MXNet")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve(arguments.serve)
    else:
        names = arguments.workloads or (OTHER_WORKLOADS if arguments.others else WORKLOADS)
        compare(names, arguments.gluon_python, arguments.turns)
