"""Read MNIST from its four gzipped IDX files, for the examples that use it."""

import gzip
from pathlib import Path

import numpy as np


def read_mnist(folder, part):
    """The 8-bit images and the labels of "train" or "t10k"."""
    images, labels = (
        np.frombuffer(gzip.decompress(Path(folder, f"{part}-{name}-ubyte.gz").read_bytes()), np.uint8, offset=header)
        for name, header in (("images-idx3", 16), ("labels-idx1", 8))
    )
    return images.reshape(-1, 28, 28), labels
