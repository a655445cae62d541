"""From files to a trained net on the CPU: NetTrain against the pipeline that a PyTorch user would write.

    python tools/benchmark_data.py [--rounds N] [--turns N] [--size PIXELS] [images] [table] [text]

It needs torchvision. Each contender lives in its own process, and they take turns; the median turn counts. A turn
reads the files, prepares them and trains the same net for the same rounds, with the same batch size and Adam. Imports
and the engine's start are not timed. PyTorch runs with and without DataLoader workers, and the faster one counts.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

BATCH_SIZES = {"images": 32, "table": 64, "text": 32}
CLASSES = 4
CONTENDERS = ("netlink", "PyTorch", "PyTorch, workers")


def make_images(path, count):
    """JPEGs of 500 x 375 pixels and about 60 kB, like ImageNet's."""
    random = np.random.default_rng(0)
    for number in range(count):
        layers = [Image.fromarray(random.integers(0, 256, (n, n, 3), np.uint8)).resize((500, 375)) for n in (6, 250)]
        (path / str(number % CLASSES)).mkdir(parents=True, exist_ok=True)
        Image.blend(*layers, 0.3).save(path / str(number % CLASSES) / f"{number}.jpg", quality=90)


def make_table(path, count):
    """Twelve columns of numbers with gaps, and four of categories."""
    random, count = np.random.default_rng(0), 50 * count
    numbers = random.normal(50, 10, (count, 12)).round(2)
    frame = pd.DataFrame(np.where(random.random(numbers.shape) < 0.02, np.nan, numbers)).add_prefix("number ")
    for column in range(4):
        frame[f"category {column}"] = random.choice(list("abcdefgh"), count)
    frame.assign(label=np.array(list("wxyz"))[numbers[:, :CLASSES].argmax(1)]).to_csv(path, index=False)


def make_text(path, count):
    """Messages of 3 to 200 words, most of them short, with Zipf's frequencies."""
    random, count = np.random.default_rng(0), 3 * count
    words = np.array(["".join(random.choice(list("abcdefghijklmnop"), 6)) for _ in range(5000)])
    lengths = random.lognormal(2.8, 0.7, count).astype(int).clip(3, 200)
    texts = [" ".join(words[random.zipf(1.2, length) % len(words)]) for length in lengths]
    pd.DataFrame({"text": texts, "label": random.choice(list("wxyz"), count)}).to_csv(path, index=False)


def with_netlink(kind, path, rounds, size):
    import netlink as nl

    options = {"batch_size": BATCH_SIZES[kind], "max_training_rounds": rounds, "learning_rate": 1e-3, "progress": False}
    end = [CLASSES, nl.SoftmaxLayer()]
    if kind == "images":
        blocks = [[nl.ConvolutionLayer(n, 3), nl.Ramp, nl.PoolingLayer(2, stride=2)] for n in (16, 32, 64)]
        nl.NetTrain(nl.NetChain([*blocks, *end], input=nl.NetEncoder.image((size, size))), path, **options)
    elif kind == "table":
        nl.NetTrain(nl.NetChain([64, nl.Ramp, 64, nl.Ramp, *end]), path, target="label", **options)
    else:
        layers = [nl.EmbeddingLayer(64), nl.LongShortTermMemoryLayer(64), nl.SequenceLastLayer(), *end]
        nl.NetTrain(nl.NetChain(layers, input=nl.NetEncoder.tokens()), path, target="label", **options)


def torch_images(path, size):
    from torch import nn
    from torchvision import datasets, transforms

    data = datasets.ImageFolder(path, transforms.Compose([transforms.Resize((size, size)), transforms.ToTensor()]))
    blocks = [nn.Sequential(nn.Conv2d(a, b, 3), nn.ReLU(), nn.MaxPool2d(2)) for a, b in ((3, 16), (16, 32), (32, 64))]
    side = (((size - 2) // 2 - 2) // 2 - 2) // 2
    return data, None, nn.Sequential(*blocks, nn.Flatten(), nn.Linear(64 * side * side, CLASSES))


def torch_table(path, _):
    import torch
    from torch import nn

    frame = pd.read_csv(path)
    labels = torch.tensor(pd.factorize(frame.pop("label"))[0])
    numbers = frame.select_dtypes("number")
    parts = [((numbers - numbers.mean()) / numbers.std()).fillna(0), pd.get_dummies(frame.drop(columns=list(numbers)))]
    x = torch.tensor(np.ascontiguousarray(pd.concat(parts, axis=1).to_numpy(np.float32)))
    module = nn.Sequential(nn.Linear(x.shape[1], 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, CLASSES))
    return torch.utils.data.TensorDataset(x, labels), None, module


def torch_text(path, _):
    import torch
    from torch import nn

    frame, vocabulary = pd.read_csv(path), {}
    texts = [
        torch.tensor([vocabulary.setdefault(word, len(vocabulary)) for word in re.findall(r"\w+", text.lower())])
        for text in frame.text
    ]

    def collate(pairs):
        sequences, labels = zip(*pairs, strict=True)
        lengths = torch.tensor([len(sequence) for sequence in sequences])
        return (nn.utils.rnn.pad_sequence(sequences, batch_first=True), lengths), torch.tensor(labels)

    class Classifier(nn.Module):
        """Padded and not packed, which on the CPU is the faster of the two usual ways."""

        def __init__(self):
            super().__init__()
            self.embedding = nn.Embedding(len(vocabulary), 64)
            self.lstm = nn.LSTM(64, 64, batch_first=True)
            self.linear = nn.Linear(64, CLASSES)

        def forward(self, batch):
            padded, lengths = batch
            return self.linear(self.lstm(self.embedding(padded))[0][torch.arange(len(lengths)), lengths - 1])

    return list(zip(texts, pd.factorize(frame.label)[0].tolist(), strict=True)), collate, Classifier()


def with_torch(kind, path, rounds, size, workers):
    import torch

    data, collate, module = {"images": torch_images, "table": torch_table, "text": torch_text}[kind](path, size)
    loader = torch.utils.data.DataLoader(
        data, BATCH_SIZES[kind], True, collate_fn=collate, num_workers=workers, persistent_workers=workers > 0
    )
    optimizer = torch.optim.Adam(module.parameters())
    for _ in range(rounds):
        for x, labels in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(module(x), labels).backward()
            optimizer.step()


def serve(contender, size):
    """Answer each line of kind, rounds and path with the seconds that it took."""
    for line in sys.stdin:
        kind, rounds, path = line.strip().split(" ", 2)
        started = time.perf_counter()
        if contender == "netlink":
            with_netlink(kind, path, int(rounds), size)
        else:
            with_torch(kind, path, int(rounds), size, len(os.sched_getaffinity(0)) if "workers" in contender else 0)
        print(time.perf_counter() - started, flush=True)


def seconds(process, kind, rounds, path):
    print(kind, rounds, path, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def compare(options, folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, __file__, "--size", str(options.size), "--serve"]
    processes = [subprocess.Popen([*command, contender], **pipes) for contender in CONTENDERS]
    print(f"{'seconds':18}", *(f"{each:>18}" for each in (*CONTENDERS, "netlink's lead")), sep="")
    for kind in options.kinds or BATCH_SIZES:
        make = {"images": make_images, "table": make_table, "text": make_text}[kind]
        make(folder / f"few-{kind}", 40)
        make(folder / kind, options.count)
        for process in processes:
            seconds(process, kind, 1, folder / f"few-{kind}")
        for rounds in dict.fromkeys((1, options.rounds)):
            turns = [[seconds(each, kind, rounds, folder / kind) for each in processes] for _ in range(options.turns)]
            medians = [statistics.median(times) for times in zip(*turns, strict=True)]
            label = f"{kind}, {rounds} round{'s' * (rounds > 1)}"
            print(f"{label:18}", *(f"{x:18.2f}" for x in (*medians, min(medians[1:]) / medians[0])), sep="", flush=True)
    for process in processes:
        process.communicate()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kinds", nargs="*", help="images, table or text; all by default")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--size", type=int, default=64, help="the side that images are reduced to")
    parser.add_argument("--count", type=int, default=640, help="of images; a table has 50 times as many rows, text 3")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve(arguments.serve, arguments.size)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            compare(arguments, Path(scratch))
