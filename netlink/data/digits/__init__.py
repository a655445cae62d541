"""The UCI handwritten digits. CREDIT, beside this file, names their makers."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from netlink.graph import Array


def load_digits() -> tuple[Array, Array]:
    """Return 1,797 grey images of 8 x 8 pixels from 0 to 1, and their digits."""
    rows = np.loadtxt(Path(__file__).with_name("digits.csv.gz"), np.uint8, delimiter=",")
    return rows[:, :-1].reshape(-1, 8, 8) / np.float32(16), rows[:, -1].astype(int)
