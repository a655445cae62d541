"""What training lowers: a net's outputs, joined with their targets by losses."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from netlink.coders.classes import ClassDecoder, sorted_classes
from netlink.coders.ctc import CTCDecoder
from netlink.data.columns import Column, MappedColumn, SequenceColumn
from netlink.data.dataset import Dataset
from netlink.data.shapes import Shape, describe, fixed_size, is_varying
from netlink.engine import Precision, Program
from netlink.errors import DataError, OptionError, ShapeError, suggest
from netlink.nets.evaluation import Compiled
from netlink.nets.layers.functions import FunctionLayer
from netlink.nets.layers.losses import CrossEntropyLossLayer, CTCLossLayer, LossLayer, MeanSquaredLossLayer
from netlink.nets.net import Net
from netlink.nets.operations.arithmetic import reduced
from netlink.nets.tracing import Scope, Tensor, Trace
from netlink.records import brief, real

AUTOMATIC = "Automatic"
_TARGET_NAMES = {"target", "targets", "label", "labels", "y_true"}  # else a loss takes the output first


class Term(NamedTuple):
    """`loss` is a net that compares the output with a target, AUTOMATIC, or None if the output is itself a loss."""

    loss: Any
    weight: float = 1.0


def target_name(port: str) -> str:
    """The variable, and the column, of an output's target."""
    return f"{port}:target"


def loss_terms(net: Net, loss_function: Any) -> dict[str, Term]:
    """Read the option `loss_function`, by output port."""
    ports, own = net.output_ports, _loss_ports(net)
    if loss_function is None:
        return {port: Term(None if own else AUTOMATIC) for port in own or ports}
    if callable(loss_function):
        if len(ports) > 1:
            raise OptionError(f"The net has the outputs {', '.join(ports)}, so loss_function must be a dict by port.")
        loss_function = {ports[0]: loss_function}
    elif isinstance(loss_function, (str, list)):
        loss_function = {port: port for port in ([loss_function] if isinstance(loss_function, str) else loss_function)}
    if not isinstance(loss_function, Mapping) or not loss_function:
        raise OptionError(
            f"loss_function must be a layer, a net, a function, a port or a dict, but it is {brief(loss_function)}."
        )
    terms = {}
    for port, given in loss_function.items():
        if port not in ports:
            raise OptionError(
                f"loss_function names {port!r}, which is not an output of the net. {suggest(port, ports)}"
            )
        loss, weight = given if isinstance(given, tuple) and len(given) == 2 else (given, 1)
        if loss == port or (loss in (None, AUTOMATIC) and port in own):
            loss = None
        elif loss in (None, AUTOMATIC):
            loss = AUTOMATIC
        else:
            loss = _as_loss(port, loss)
        terms[port] = Term(loss, real(f"The weight of the loss for {port!r}", weight, 0))
    return {port: terms[port] for port in ports if port in terms}


def ctc_decoder(term: Term, targets: Any, shape: Shape | None) -> CTCDecoder | None:
    """The decoder that the targets of a CTC loss call for, given the shape of the output if that is known."""
    if not isinstance(term.loss, CTCLossLayer):
        return None
    if all(isinstance(target, str) for target in targets):
        return CTCDecoder("".join(sorted(set("".join(targets)))))
    labels = sorted_classes(targets, "the targets")
    are_indices = shape and isinstance(shape[-1], int) and set(labels) <= set(range(shape[-1] - 1))
    return CTCDecoder(list(range(shape[-1] - 1)) if shape and are_indices else labels)


def squashing(trace: Trace, port: str) -> str | None:
    """Whether an output comes from a "softmax" or a "sigmoid"."""
    found = trace.logits(trace.outputs[()][port])
    return found[0] if found else None


class Objective:
    """The loss of each example, for a net whose shapes are all known."""

    def __init__(self, net: Net, terms: Mapping[str, Term]) -> None:
        self.net = net
        self.terms = {port: term._replace(loss=self._chosen(port, term.loss)) for port, term in terms.items()}

    def for_net(self, net: Net) -> Objective:
        """The same losses for the same net with other arrays."""
        return Objective(net, self.terms)

    @property
    def is_cross_entropy(self) -> bool:
        return all(isinstance(term.loss, CrossEntropyLossLayer) for term in self.terms.values())

    def compile(self, dataset: Dataset, precision: Precision, *, training: bool = False) -> Compiled:
        shapes = {name: column.shape for name, column in dataset.columns.items()}
        trace = self.net.trace(shapes, training=training)
        graph, arrays, losses = trace.builder, self.net.arrays, []
        for port, (loss, weight) in self.terms.items():
            tensor = trace.outputs[()][port] if loss is None else self._compare(trace, port, shapes[target_name(port)])
            value = reduced(Scope(trace), "mean", tensor).value
            losses.append(value if weight == 1 else graph.op("_mul_scalar", value, scalar=weight))
            if loss is not None:
                for name, array in loss.arrays.items():
                    arrays.setdefault(name if name.startswith("@") else f":{port}/{name}", array)
        total = reduce(lambda one, other: graph.op("elemwise_add", one, other), losses)
        program = Program(trace.graph({"Loss": Tensor(total, ())}), arrays, precision)
        for name in sorted(trace.arrays.keys() - arrays.keys()):
            raise OptionError(
                f'The loss has no value for its array "{name}". Its arrays are not trained: set them first.'
            )
        return Compiled(program, trace)

    def fitted_target(self, port: str, column: Column, *, classes: int | None) -> Column:
        """Put a column of targets into the form that the port's loss takes. With `classes`, it holds their indices."""
        shapes = {name: shape for name, shape in self.net.input_shapes.items() if shape is not None}
        output = self.net.output_shapes[port]
        if output and is_varying(output) and column.shape and column.lengths is None:
            column = _as_sequences(column)
        candidates = [column, MappedColumn(column, lambda batch: batch[..., None])]
        if column.shape[-1:] == (1,):
            candidates.insert(1, MappedColumn(column, lambda batch: batch[..., 0]))
        if classes:
            candidates.append(MappedColumn(column, lambda batch: batch[..., None] == np.arange(classes)))
        errors = []
        for candidate in candidates:
            trace = self.net.trace(shapes) if len(shapes) == len(self.net.input_ports) else self.net.trace()
            try:
                self._compare(trace, port, candidate.shape)
            except ShapeError as error:
                errors.append(error)
                continue
            # A loss that broadcasts would take an index for an amount, or pair every number with every other.
            is_index = target_name(port) in trace.index_limits
            is_like = output is None or candidate.shape == output
            if is_index or is_like or not (classes or fixed_size(column.shape) == fixed_size(output or ())):
                self._check_range(port, candidate, is_index)
                return candidate
        raise ShapeError(
            f"The targets{_of(port)} do not fit the net, whose output is {describe(output or ())}.\n"
            f"  got:   {describe(column.shape)} for each example\n"
            "Change the size of the last layer, or write LinearLayer() to take it from the targets. "
            "For classes, end the net with a SoftmaxLayer."
        ) from (errors[0] if errors else None)

    def _chosen(self, port: str, loss: Any) -> Net | None:
        decoder = self.net.decoder(port)
        if isinstance(loss, CrossEntropyLossLayer) and isinstance(decoder, ClassDecoder):
            return _weighted_by_index(loss, decoder.labels)
        if not isinstance(loss, str):
            return loss
        if isinstance(decoder, CTCDecoder):
            return CTCLossLayer()
        return CrossEntropyLossLayer() if squashing(self.net.traced, port) else MeanSquaredLossLayer()

    def _compare(self, trace: Trace, port: str, shape: Shape) -> Tensor:
        output, loss = trace.outputs[()][port], self.terms[port].loss
        if output.shape is None:
            raise ShapeError(trace.pending[0] if trace.pending else f"The shape of the output {port!r} is not known.")
        target = trace.port(target_name(port), shape)._replace(source="the target")
        given = (target, output) if loss.input_ports[0].lower() in _TARGET_NAMES else (output, target)
        (result,) = Scope(trace).run(loss, dict(zip(loss.input_ports, given, strict=True)), f":{port}").values()
        return result

    def _check_range(self, port: str, column: Column, is_index: bool) -> None:
        """A cross entropy against numbers that are not probabilities falls without end, or means nothing."""
        if is_index or not isinstance(self.terms[port].loss, CrossEntropyLossLayer):
            return
        for start, part in column.parts():
            wrong = (part < -1e-6) | (part > 1 + 1e-6)
            if wrong.any():
                where = tuple(np.argwhere(wrong)[0])
                raise DataError(
                    f"Example {start + where[0]} of the targets{_of(port)} holds {brief(part[where])}, but a cross "
                    "entropy needs probabilities from 0 to 1. Rescale them, or choose another loss_function."
                )


def _as_loss(port: str, given: Any) -> Net:
    if isinstance(given, type) and issubclass(given, Net):
        raise OptionError(f"The loss{_of(port)} is the class {given.__name__}. Write {given.__name__}() to make one.")
    loss = FunctionLayer(given) if callable(given) and not isinstance(given, Net) else given
    if not isinstance(loss, Net) or len(loss.input_ports) != 2 or len(loss.output_ports) != 1:
        raise OptionError(
            f'The loss{_of(port)} must be a function or a net with two inputs, such as "Input" and "Target", '
            "and one output."
        )
    return loss


def _weighted_by_index(loss: CrossEntropyLossLayer, labels: tuple[Any, ...]) -> CrossEntropyLossLayer:
    weights = loss.class_weights
    if not isinstance(weights, Mapping):
        return loss
    for label in weights:
        if label not in labels:
            raise OptionError(f"class_weights names {brief(label)}, which is not a class. {suggest(label, labels)}")
    return loss.changed(class_weights=[weights.get(label, 1) for label in labels])


def _as_sequences(column: Column) -> Column:
    """Targets that happen to have one length, for an output whose length varies."""
    elements = np.concatenate([part.reshape(-1, *column.shape[1:]) for _, part in column.parts()])
    return SequenceColumn(elements, np.full(len(column), column.shape[0]))


def _of(port: str) -> str:
    return "" if port == "Output" else f" for {port!r}"


def _loss_ports(net: Net) -> list[str]:
    """The outputs that are losses already: those called "Loss", and those that come from a loss layer."""
    outputs = net.traced.outputs
    made = {
        t.value for path, _, part in net.walk() if isinstance(part, LossLayer) for t in outputs.get(path, {}).values()
    }
    return [port for port, tensor in outputs[()].items() if port == "Loss" or tensor.value in made]
