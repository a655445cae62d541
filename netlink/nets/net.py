"""What layers and containers have in common."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from netlink.coders.coder import Decoder, Encoder
from netlink.data.numbers import as_array
from netlink.data.shapes import Shape, as_shape, describe, fits
from netlink.errors import OptionError, ShapeError, suggest
from netlink.graph import Array
from netlink.nets.calls import Evaluation
from netlink.nets.evaluation import is_real64
from netlink.nets.frozen import FrozenDict, frozen, locked
from netlink.nets.operable import Operable
from netlink.nets.paths import Key, is_position, unknown_part
from netlink.nets.tracing import Path, Scope, Tensor, Trace
from netlink.records import Record, brief

if TYPE_CHECKING:
    from typing_extensions import Self

MOST_DEPTH = 64  # saving, pickling and copying each take several of Python's 1,000 stack frames for a level
MOST_LAYERS = 100_000


class Net(Operable, Record, ABC):
    """An immutable net. Call it on one example or on a batch; every other method returns a new net.

    `input` is an encoder or a shape, and `output` a decoder or a shape; with several ports, each is a dict of those.
    Nets with the same `share` name, inside one larger net, have the same arrays.
    """

    input: Any = field(default=None, kw_only=True, repr=False)
    output: Any = field(default=None, kw_only=True, repr=False)
    share: str | None = field(default=None, kw_only=True)
    values: Mapping[str, Array] = field(default_factory=dict, kw_only=True, repr=False)  # its own, not its parts'
    training: Any = field(default=None, init=False, repr=False)  # the results, on a net that NetTrain returned

    def __post_init__(self) -> None:
        """Subclasses settle their own fields first."""
        if self.share is not None:
            check_name("A share name", self.share)
        self.settle(
            input=_per_port("input", self.input, self.input_ports, Encoder),
            output=_per_port("output", self.output, self.output_ports, Decoder),
            values=_own_arrays(self.values),
        )
        if self.children:
            check_extent(*self._extent)
        if self.input or self.output or self.children:
            self.traced  # noqa: B018 (a misfit is an error at once, where it was written)

    @property
    def input_ports(self) -> tuple[str, ...]:
        return ("Input",)

    @property
    def output_ports(self) -> tuple[str, ...]:
        return ("Output",)

    @property
    def children(self) -> Mapping[str, Net]:
        return {}

    def name_of(self, key: int | str) -> str:
        """The name of the part at a position, or of that name."""
        if isinstance(key, str) and key in self.children:
            return key
        if is_position(key) and -len(self._names) <= int(key) < len(self._names):
            return self._names[int(key)]
        raise unknown_part(type(self).__name__, key, self._names)

    @cached_property
    def _names(self) -> tuple[str, ...]:
        return tuple(self.children)

    @cached_property
    def _extent(self) -> tuple[int, int]:
        """How deeply its parts are nested, and how many layers they hold."""
        parts = [part._extent if part.children else (0, 1) for part in self.children.values()]
        return 1 + max(depth for depth, _ in parts), sum(count for _, count in parts)

    def with_children(self, children: Mapping[str, Net]) -> Self:
        """The same net with other parts under the same names."""
        return self

    @abstractmethod
    def apply(self, scope: Scope, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Lower this net, by port. Parts are applied through `scope.run`."""

    def __call__(self, inputs: Any, property: Any = None, **options: Any) -> Any:
        """Evaluate one example or a batch; with several input ports, a dict of those.

        `property` goes to the decoder, such as "Probabilities", or names one of several outputs. The options are
        `target_device`, `engine`, `fallback`, `working_precision` and `batch_size`.
        """
        return self.evaluation.call(inputs, property, options)

    def prepare(self, example: Any = None, **options: Any) -> Self:
        """Download, start and bind all that calls with these options need, and return the same net.

        A real `example` also readies the coders, and gives the shape if the net leaves that open.
        """
        self.evaluation.prepare(example, options)
        return self

    def activation(self, inputs: Any, layer: Key, **options: Any) -> Any:
        """The output of an inner layer, as an array. A list of layers gives a dict."""
        return self.evaluation.activation(inputs, layer, options)

    def gradient(
        self, inputs: Any, at: Key = None, *, output: str | None = None, weights: Any = None, **options: Any
    ) -> Any:
        """The gradient of the sum of an output, times `weights`, at an input port, a layer's output or an array.

        As in evaluation, there is no dropout, and the moving statistics are used. An array's is summed over a batch.
        """
        from netlink.nets.gradients import gradient

        return gradient(self, inputs, at, output, weights, options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the net, with its arrays and coders, to one file that `netlink.load` reads."""
        from netlink.formats.files import save

        save(self, path)

    def export(self, path: str | os.PathLike[str], **options: Any) -> None:
        """Write the net for other programs, as `NAME-symbol.json` with its `.params`, or as `NAME.onnx`."""
        from netlink.formats.files import export

        export(self, path, **options)

    @cached_property
    def evaluation(self) -> Evaluation:
        return Evaluation(self)

    @property
    def classes(self) -> list[Any] | None:
        """The labels of its class decoder, in the order of "Probabilities"."""
        return next((list(coder.labels) for coder in self.output.values() if hasattr(coder, "labels")), None)

    @property
    def input_shapes(self) -> dict[str, Shape | None]:
        return {port: _shape_of(self.input.get(port)) for port in self.input_ports}

    @property
    def output_shapes(self) -> dict[str, Shape | None]:
        return {port: tensor.shape for port, tensor in self.traced.outputs[()].items()}

    @cached_property
    def traced(self) -> Trace:
        """The walk for evaluation, with the declared input shapes."""
        return self.trace()

    def trace(self, shapes: Mapping[str, Shape] | None = None, *, training: bool = False) -> Trace:
        """Walk the net anew. `shapes` are those of actual data, for ports whose own are open."""
        trace = Trace(training)
        inputs = {
            port: trace.port(port, (shapes or {}).get(port, shape), self.encoder(port))
            for port, shape in self.input_shapes.items()
        }
        Scope(trace).run(self, inputs)
        return trace

    def encoder(self, port: str) -> Encoder | None:
        return coder if isinstance(coder := self.input.get(port), Encoder) else None

    def decoder(self, port: str) -> Decoder | None:
        return coder if isinstance(coder := self.output.get(port), Decoder) else None

    def admit(self, scope: Scope, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """Check what arrives against the declared input shapes."""
        for port, declared in self.input.items():
            needed, tensor = _shape_of(declared), inputs[port]
            if needed is not None and tensor.shape is not None and not fits(needed, tensor.shape):
                advice = "That need is its `input=`: change it, or the layer before."
                raise misfit(scope.who, [tensor], describe(needed), advice)
        return inputs

    def check_outputs(self, scope: Scope, outputs: Mapping[str, Tensor]) -> None:
        for port, declared in self.output.items():
            shape = outputs[port].shape
            if shape is None:
                continue
            if isinstance(declared, Decoder):
                needs = declared.objection(shape)
            else:
                needs = None if fits(declared, shape) else describe(declared)
            if needs:
                raise ShapeError(
                    f'The output "{port}" of {scope.who} cannot come from {outputs[port].source}.\n'
                    f"  needs: {needs}\n  got:   {describe(shape)}\nChange the size of the last layer, or `output=`."
                )

    def array_prefix(self, inherited: str) -> str:
        return inherited if self.share is None else f"@{self.share}/"

    def walk(self, path: Path = (), prefix: str = "") -> Iterator[tuple[Path, str, Net]]:
        """This net and all its parts, each with its path and the prefix of its arrays' names."""
        prefix = self.array_prefix(prefix)
        yield path, prefix, self
        for name, child in self.children.items():
            yield from child.walk((*path, name), f"{prefix}{name}/")

    @property
    def arrays(self) -> dict[str, Array]:
        """Every array, read-only, by a name such as "hidden/weights"."""
        found: dict[str, Array] = {}
        for _, prefix, net in self.walk():
            for name, array in net.values.items():
                first = found.setdefault(prefix + name, array)
                if first is not array and not np.array_equal(first, array):
                    raise OptionError(f'Layers that share the array "{prefix}{name}" have different values for it.')
        return FrozenDict(found)

    def with_arrays(self, arrays: Mapping[str, ArrayLike | None], dtype: DTypeLike | None = None) -> Self:
        """Set arrays by name, to copies in the net's own precision. None takes one away, so that it starts afresh."""
        if not isinstance(arrays, Mapping):
            raise OptionError(f'Arrays come as a dict such as {{"hidden/weights": …}}, but they are {brief(arrays)}.')
        present = self.arrays
        known = {**self.traced.arrays, **present}
        if dtype is None:
            dtype = np.float64 if is_real64(present) else np.float32
        by_prefix: dict[str, dict[str, Array | None]] = {}
        owners = {prefix for _, prefix, net in self.walk() if not net.children}
        for name, given in arrays.items():
            if name not in known:
                why = self.traced.pending[0] if self.traced.pending else suggest(name, known)
                raise OptionError(f"The net has no array {name!r}. {why}")
            cut = max(end for end in range(len(name)) if name[:end] in owners)
            by_prefix.setdefault(name[:cut], {})[name[cut:]] = (
                None if given is None else checked_array(name, given, dtype)
            )
        return self._with_values(by_prefix, "")

    @cached_property
    def separable_children(self) -> Mapping[str, Net]:
        """Its parts, each holding the arrays that it shares with others, so that it can do without them."""
        sharing = [(prefix, part) for _, prefix, part in self.walk() if prefix.startswith("@")]
        held = {prefix: part.values for prefix, part in sharing if part.values}
        lacking = {prefix: held[prefix] for prefix, part in sharing if prefix in held and not part.values}
        return self._with_values(lacking, "").children if lacking else self.children

    def with_part(self, path: Path, part: Net) -> Any:
        """Put another net at a path."""
        if not path:
            return part
        return self.with_children({**self.children, path[0]: self.children[path[0]].with_part(path[1:], part)})

    def _with_values(self, by_prefix: Mapping[str, Mapping[str, Array | None]], prefix: str) -> Self:
        prefix = self.array_prefix(prefix)
        if self.children:
            parts = {name: child._with_values(by_prefix, f"{prefix}{name}/") for name, child in self.children.items()}
            return self.with_children(parts)
        if prefix not in by_prefix:
            return self
        values = {**self.values, **by_prefix[prefix]}
        return self.changed(values={name: array for name, array in values.items() if array is not None})

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.settle(**{**state, "values": _own_arrays(state["values"])})

    def _repr_svg_(self) -> str:
        from netlink.nets.diagram import diagram

        return diagram(self)

    def _repr_html_(self) -> str:
        from netlink.nets.diagram import page

        return page(self)


def misfit(label: str, inputs: list[Tensor], needs: str, advice: str = "") -> ShapeError:
    sources = " and ".join(dict.fromkeys(tensor.source for tensor in inputs))
    got = " and ".join(describe(tensor.sizes) for tensor in inputs)
    subject = label if label.startswith("the ") else f"layer {label}"
    return ShapeError(f"{subject} cannot follow {sources}.\n  needs: {needs}\n  got:   {got}\n{advice}".rstrip())


def check_name(what: str, name: object) -> str:
    if not isinstance(name, str) or not name.isprintable() or not name or name[0] == "@" or set("/:") & set(name):
        raise OptionError(f'{what} must be text with no "/" or ":" and no leading "@", but it is {brief(name)}.')
    return name


def check_extent(depth: int, layers: int) -> None:
    if depth > MOST_DEPTH:
        raise OptionError(f"Nets can be nested {MOST_DEPTH} deep, and this one is deeper. `join` adds no level.")
    if layers > MOST_LAYERS:
        raise OptionError(f"A net can have {MOST_LAYERS:,} layers, and this one has more.")


def _shape_of(declared: Encoder | Shape | None) -> Shape | None:
    return declared.shape if isinstance(declared, Encoder) else declared


def _per_port(option: str, given: Any, ports: tuple[str, ...], coder: type) -> dict[str, Any]:
    if given is None:
        return FrozenDict()
    if not isinstance(given, Mapping):
        if len(ports) != 1:
            raise OptionError(f"The net has the {option} ports {', '.join(ports)}, so {option}= must be a dict.")
        given = {ports[0]: given}
    for port, each in given.items():
        if port not in ports:
            raise OptionError(f"The net has no {option} port {port!r}. {suggest(port, ports)}")
        if isinstance(each, Record) and not isinstance(each, coder):
            raise OptionError(f"{option}= takes a shape or a Net{coder.__name__}, but it is {brief(each)}.")
    given = {port: given[port] for port in ports if given.get(port) is not None}
    return FrozenDict({p: each if isinstance(each, coder) else as_shape(option, each) for p, each in given.items()})


def _own_arrays(values: Mapping[str, Any]) -> Mapping[str, Array]:
    return FrozenDict(
        (name, frozen(array) if isinstance(array, np.ndarray) else checked_array(name, array, np.float32))
        for name, array in sorted(values.items())
    )


def checked_array(name: str, given: Any, dtype: DTypeLike) -> Array:
    numbers = as_array(given, f"the array {name!r}")
    if numbers is None:
        raise ShapeError(f"The array {name!r} is not regular: its rows differ in length.")
    with np.errstate(over="ignore"):
        array = np.array(numbers, dtype, order="C")
    if not np.isfinite(array).all():
        raise OptionError(f"The array {name!r} holds NaN or an infinite value.")
    return locked(array)
