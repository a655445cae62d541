"""A small transformer that learns to write text messages, one character at a time.

Usage: python character_transformer.py FOLDER, where FOLDER holds the SMS Spam Collection as sms.tsv.
"""

import sys
from pathlib import Path

import numpy as np

import netlink as nl

WIDTH, CONTEXT = 64, 48

lines = Path(sys.argv[1], "sms.tsv").read_text("utf-8-sig").lower().splitlines()
text = "\n".join(line.removeprefix("ham\t") for line in lines if line.startswith("ham\t") and line.isascii())
pieces = [text[start : start + CONTEXT + 1] for start in range(0, len(text) - CONTEXT, CONTEXT)]


def residual(*layers):
    branch = [nl.NormalizationLayer(-1), *layers]
    return nl.NetGraph(
        {"branch": branch, "sum": nl.TotalLayer()}, [(nl.NetPort("Input"), ["branch", "sum"]), ("branch", "sum")]
    )


block = [
    residual(nl.SelfAttentionLayer(4, mask="Causal")),
    residual(nl.NetMapOperator([4 * WIDTH, nl.Ramp, WIDTH])),
]
net = nl.NetChain(
    [
        nl.EmbeddingLayer(WIDTH),
        nl.PositionEmbeddingLayer(CONTEXT),
        block,
        block,
        nl.NormalizationLayer(-1),
        nl.NetMapOperator(nl.LinearLayer()),
        nl.SoftmaxLayer(),
    ],
    input=nl.NetEncoder.characters(),
)
# At each character, the target is the next one.
data = ([piece[:-1] for piece in pieces], [list(piece[1:]) for piece in pieces])
trained = nl.NetTrain(net, data, max_training_rounds=5, batch_size=32, learning_rate=0.003)
print("loss in each round:", *(f"{loss:.3f}" for loss in trained.training.round_losses))

random, written = np.random.default_rng(0), "i will "
for _ in range(200):
    chances = trained(written[-CONTEXT:], "Probabilities")[-1].astype(float) ** 1.5  # a temperature of 2/3
    written += random.choice(trained.classes, p=chances / chances.sum())
print(written)
