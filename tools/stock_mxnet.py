"""Stock MXNet 1.9.1 as a reference and a peer. It needs an interpreter of its own: Python 3.10 with NumPy 1.23.

stock_mxnet.py zoo FOLDER [NAME…]          export models of Gluon's zoo, with random arrays and an expected.npz each
stock_mxnet.py evaluate PREFIX IN OUT      evaluate a checkpoint as a Module and as a SymbolBlock, into one .npz
stock_mxnet.py time PREFIX SHAPE           for each number of seconds read, print the times of calls, NumPy to NumPy
"""

import os
import sys
from pathlib import Path

if sys.argv[1] != "time":
    os.environ["MXNET_SUBGRAPH_BACKEND"] = "NONE"  # its fusion gives wrong outputs on some models

import mxnet as mx
import numpy as np
from timing import call_times

ZOO = ("resnet18_v1", "resnet50_v2", "mobilenet1.0", "mobilenetv2_1.0", "densenet121", "squeezenet1.1", "inceptionv3")


def zoo(folder, *names):
    for name in names or ZOO:
        mx.random.seed(1)
        random = np.random.RandomState(1)
        side = 299 if name.startswith("inception") else 224
        images = random.standard_normal((2, 3, side, side)).astype(np.float32)
        net = mx.gluon.model_zoo.vision.get_model(name)
        net.initialize(mx.init.Xavier(factor_type="in", magnitude=4))
        net.hybridize()
        net(mx.nd.array(images)).wait_to_read()
        # Left at 0 and 1, these would hide a mistake in batch normalization.
        for key, parameter in net.collect_params(".*(gamma|beta|running_mean|running_var|bias)$").items():
            middle = 1 if key.endswith(("gamma", "var")) else 0
            parameter.set_data(mx.nd.array(middle + random.uniform(-0.2, 0.2, parameter.shape)))
        Path(folder, name).mkdir(parents=True, exist_ok=True)
        net.export(str(Path(folder, name, name)))
        np.savez(Path(folder, name, "expected.npz"), input=images, output0=net(mx.nd.array(images)).asnumpy())


def module(prefix, shapes):
    epoch = int(next(Path(prefix).parent.glob(f"{Path(prefix).name}-*.params")).stem.rpartition("-")[2])
    symbol, arguments, statistics = mx.model.load_checkpoint(prefix, epoch)
    labels = [name for name in symbol.list_arguments() if name not in arguments and name not in shapes]
    bound = mx.mod.Module(symbol, list(shapes), labels)
    bound.bind(list(shapes.items()), for_training=False)
    bound.set_params(arguments, statistics)

    def run(inputs):
        bound.forward(mx.io.DataBatch([mx.nd.array(inputs[name]) for name in shapes]), is_train=False)
        return [output.asnumpy() for output in bound.get_outputs()]

    return run


def evaluate(prefix, source, destination):
    inputs = dict(np.load(source))
    outputs = module(prefix, {name: array.shape for name, array in inputs.items()})(inputs)
    block = mx.gluon.SymbolBlock.imports(f"{prefix}-symbol.json", list(inputs), f"{prefix}-0000.params")
    again = block(*map(mx.nd.array, inputs.values()))
    np.savez(destination, *outputs, *(each.asnumpy() for each in (again if isinstance(again, list) else [again])))


def timed(prefix, shape):
    inputs = {"data": np.random.rand(*map(int, shape.split(","))).astype(np.float32)}
    run = module(prefix, {"data": inputs["data"].shape})
    for seconds in sys.stdin:
        print(*call_times(lambda: run(inputs), float(seconds)), flush=True)


if __name__ == "__main__":
    {"zoo": zoo, "evaluate": evaluate, "time": timed}[sys.argv[1]](*sys.argv[2:])
