"""Tell spam from other text messages with an LSTM.

Usage: python sms_lstm.py FOLDER, where FOLDER holds the SMS Spam Collection as sms.tsv (a label, a tab, the text).
"""

import random
import sys
from pathlib import Path

import netlink as nl

lines = Path(sys.argv[1], "sms.tsv").read_text("utf-8-sig").splitlines()
# The collection repeats some messages, which must not be both trained on and tested.
examples = list({text: label for label, text in (line.split("\t", 1) for line in lines if line)}.items())
random.Random(0).shuffle(examples)
test, training = examples[:1000], examples[1000:]

net = nl.NetChain(
    [
        nl.EmbeddingLayer(32),
        nl.DropoutLayer(0.3),
        nl.LongShortTermMemoryLayer(32),
        nl.AggregationLayer("Max", 0),
        nl.LinearLayer(),
        nl.SoftmaxLayer(),
    ],
    input=nl.NetEncoder.tokens(min_count=2),
)
trained = nl.NetTrain(net, training, validation_set=0.1, max_training_rounds=6)

print(f"held-out accuracy: {nl.NetMeasurements(trained, test, 'Accuracy'):.4f}")
print(trained(["Are we still on for lunch?", "You have WON a free prize! Call 09061701461 to claim"]))
