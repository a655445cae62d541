"""Fine-tune an MXNet model: cut it at an inner node, give it a new head, freeze the rest and train.

    python examples/finetune_imported.py
    python examples/finetune_imported.py NAME-symbol.json NODE PHOTOS --size 112 --scale 255

PHOTOS is a folder of class folders, and `print(nl.load("NAME-symbol.json"))` lists the nodes. With no arguments, it
first makes a checkpoint that knows the digits 0 to 4, and then teaches it 5 to 9.
"""

import argparse
import tempfile
from pathlib import Path

import netlink as nl
from netlink.data.digits import load_digits


def fine_tune(symbol, node, encoder, data):
    base = nl.load(symbol, input=encoder).take(node)
    net = nl.NetChain({"base": base, "head": nl.LinearLayer(), "probabilities": nl.SoftmaxLayer()})
    return nl.NetTrain(net, data, learning_rate_multipliers={"base": 0}, validation_set=0.2, max_training_rounds=30)


def on_digits(folder):
    images, labels = load_digits()
    encoder = nl.NetEncoder.image((8, 8), color_space="Grayscale", scale=1)
    layers = {"conv1": nl.ConvolutionLayer(16, 3), "relu1": nl.Ramp, "conv2": nl.ConvolutionLayer(32, 3)}
    layers |= {"relu2": nl.Ramp, "fc1": 5, "softmax": nl.SoftmaxLayer()}
    low = labels < 5
    first = nl.NetTrain(nl.NetChain(layers, input=encoder), (images[low], labels[low]), max_training_rounds=10)
    first.export(folder / "digits-symbol.json")

    images, labels = images[~low], labels[~low]
    tuned = fine_tune(folder / "digits-symbol.json", "relu2", encoder, (images[150:], labels[150:]))
    print(f"Accuracy on digits 5 to 9: {nl.NetMeasurements(tuned, (images[:150], labels[:150]), 'Accuracy'):.1%}")
    return tuned


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="*", metavar="SYMBOL NODE PHOTOS")
    parser.add_argument("--size", type=int, default=224, help="the side of the images that the model takes")
    parser.add_argument("--scale", type=float, help="the value of a white pixel for the model: 255 or 1")
    parser.add_argument("--output", help="where to save the new net")
    options = parser.parse_args()
    if not options.model:
        with tempfile.TemporaryDirectory() as folder:
            tuned = on_digits(Path(folder))
    elif len(options.model) == 3 and options.scale:
        symbol, node, photos = options.model
        tuned = fine_tune(symbol, node, nl.NetEncoder.image(options.size, scale=options.scale), photos)
    else:
        parser.error("give SYMBOL NODE PHOTOS and --scale, or nothing")
    print(tuned)
    if options.output:
        tuned.save(options.output)


if __name__ == "__main__":
    main()
