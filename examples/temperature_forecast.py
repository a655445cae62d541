"""Forecast tomorrow's lowest temperature from those of the last 30 days, with a gated recurrent layer.

Usage: python temperature_forecast.py FOLDER, where FOLDER holds Melbourne's daily-min-temperatures.csv.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import netlink as nl

degrees = pd.read_csv(Path(sys.argv[1], "daily-min-temperatures.csv"))["Temp"].to_numpy()
windows = np.lib.stride_tricks.sliding_window_view(degrees, 31)
past, tomorrow = windows[:, :-1, None], windows[:, -1]
training, validation, test = slice(-1095), slice(-1095, -730), slice(-730, None)  # in the order of time
mean, spread = tomorrow[training].mean(), tomorrow[training].std()

net = nl.NetChain(
    [
        nl.ElementwiseLayer(lambda x: (x - mean) / spread),
        nl.GatedRecurrentLayer(16),
        nl.SequenceLastLayer(),
        1,
        nl.ElementwiseLayer(lambda x: x * spread + mean),
    ]
)
trained = nl.NetTrain(
    net, (past[training], tomorrow[training]), validation_set=(past[validation], tomorrow[validation])
)

for name, forecast in {"the net": trained(past[test]), "same as yesterday": past[test, -1, 0]}.items():
    print(f"root mean square error of {name}: {np.sqrt(np.mean((forecast - tomorrow[test]) ** 2)):.3f} °C")
