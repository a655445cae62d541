"""Write MXNet files as its releases did, sharing no code with netlink's own writer."""

import json
import struct

import numpy as np

import netlink as nl

TYPE_CODES = {"float32": 0, "float64": 1, "float16": 2, "uint8": 3, "int32": 4, "int8": 5, "int64": 6}


def params(arrays, encoding=2):
    content = struct.pack("<QQQ", 0x112, 0, len(arrays))
    for array in arrays.values():
        content += [b"", b"\xc8\xfa\x93\xf9", b"\xc9\xfa\x93\xf9\0\0\0\0", b"\xca\xfa\x93\xf9\0\0\0\0"][encoding]
        content += struct.pack(f"<I{array.ndim}{'q' if encoding else 'I'}", array.ndim, *array.shape)
        content += struct.pack("<iii", 2, 3, TYPE_CODES[array.dtype.name]) + array.tobytes()  # saved from GPU 3
    content += struct.pack("<Q", len(arrays))
    return content + b"".join(struct.pack("<Q", len(name.encode())) + name.encode() for name in arrays)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


class Model:
    """`model.op(…)` and its kin each return a reference to the new node's first output."""

    def __init__(self, folder, name="model"):
        self.path = folder / f"{name}-symbol.json"
        self.nodes, self.arrays = [], {}
        self.data = self.variable("data")

    def op(self, op, name, *inputs, **attrs):
        self.nodes.append({"op": op, "name": name, "attrs": {k: str(v) for k, v in attrs.items()}, "inputs": inputs})
        return [len(self.nodes) - 1, 0, 0]

    def variable(self, name, **attrs):
        return self.op("null", name, **attrs)

    def array(self, name, *shape, value=None):
        self.arrays[name] = normal(*shape, seed=len(self.nodes)) / 2 if value is None else value
        return self.variable(name)

    def linear(self, name, x, size, fan_in, **attrs):
        arrays = self.array(f"{name}_weight", size, fan_in), self.array(f"{name}_bias", size)
        return self.op("FullyConnected", name, x, *arrays, num_hidden=size, **attrs)

    def through_linear(self, name, x):
        return x @ self.arrays[f"{name}_weight"].T + self.arrays[f"{name}_bias"]

    def convolution(self, name, x, size, channels, **attrs):
        weights = self.array(f"{name}_weight", size, channels, 3, 3)
        return self.op("Convolution", name, x, weights, num_filter=size, kernel=(3, 3), no_bias=True, **attrs)

    def batch_norm(self, name, x, size, **attrs):
        arrays = [self.array(f"{name}_{part}", size) for part in ("gamma", "beta", "moving_mean")]
        variance = self.array(f"{name}_moving_var", value=np.linspace(0.5, 2, size, dtype=np.float32))
        return self.op("BatchNorm", name, x, *arrays, variance, **attrs)

    def write(self, *heads, spelling="attrs", version=10901, encoding=2, epoch=0):
        nodes = [{spelling if key == "attrs" else key: value for key, value in node.items()} for node in self.nodes]
        content = {"nodes": nodes, "heads": heads or [[len(nodes) - 1, 0, 0]]}
        content["arg_nodes"] = [position for position, node in enumerate(nodes) if node["op"] == "null"]
        self.path.write_text(json.dumps(content | ({"attrs": {"mxnet_version": ["int", version]}} if version else {})))
        stored = {f"{'aux' if 'moving' in name else 'arg'}:{name}": array for name, array in self.arrays.items()}
        self.params_path = self.path.with_name(self.path.name.replace("symbol.json", f"{epoch:04d}.params"))
        self.params_path.write_bytes(params(stored, encoding))
        return self.path

    def load(self, *heads, **options):
        return nl.load(self.write(*heads), **options)


def classifier(folder):
    """A small residual net for colour images of any size, as MXNet's trainer saved it."""
    model = Model(folder)
    x = model.op("_mul_scalar", "scaled", model.data, scalar=1 / 255)
    x = model.batch_norm("bn1", model.convolution("conv1", x, 4, 3, __lr_mult__=2, workspace=256), 4, fix_gamma=False)
    x = model.op("Activation", "relu1", x, act_type="relu")
    x = model.op("elemwise_add", "plus", x, model.convolution("conv2", x, 4, 4, pad=(1, 1)))
    x = model.op("Flatten", "flat", model.op("Pooling", "pool", x, global_pool=True, pool_type="avg", kernel=(1, 1)))
    x = model.linear("fc1", model.op("Dropout", "drop", x, p=0.1), 5, 4)
    model.op("SoftmaxOutput", "softmax", x, model.variable("softmax_label"))
    model.write()
    return model
