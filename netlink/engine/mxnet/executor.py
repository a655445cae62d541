"""Graphs as MXNet symbols, and symbols bound to arrays."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from ctypes import POINTER, byref, c_char_p, c_int, c_uint, c_void_p
from itertools import accumulate, chain
from math import prod
from typing import Any, Generic, TypeVar

from netlink.engine.mxnet.arrays import NDArray, check_size
from netlink.engine.mxnet.library import Context, Library, handles, integers, texts
from netlink.errors import EngineError, ShapeError
from netlink.graph import Graph, Value

Shapes = Mapping[str, tuple[int, ...]]
T = TypeVar("T")

_KEPT_BINDINGS = 48


class Symbol:
    def __init__(self, library: Library, graph: Graph | str) -> None:
        """`graph` may be the text of a symbol file."""
        self.library = library
        self.handle = c_void_p()
        text = graph if isinstance(graph, str) else graph.to_json()
        self.handle = library.handle(library.MXSymbolCreateFromJSON, text.encode())

    def __del__(self) -> None:
        self.library.MXSymbolFree(self.handle)


def infer_shapes(library: Library, graph: Graph, known: Shapes) -> dict[str, tuple[int, ...]]:
    """Return the shape of each node's first output, by name."""
    everything = {node.name: Value(position) for position, node in enumerate(graph.nodes)}
    symbol = Symbol(library, Graph(graph.nodes, everything))
    known = {**{name: array.shape for name, array in graph.constants.items()}, **known}
    known = {name: shape for name, shape in known.items() if name in everything}
    # Counts, ranks and sizes, for the arguments, the outputs and the statistics.
    results: list[Any] = [(c_uint(), POINTER(c_int)(), POINTER(POINTER(c_int))()) for _ in range(3)]
    complete = c_int()
    try:
        library.MXSymbolInferShapeEx(
            symbol.handle,
            len(known),
            texts(known),
            integers(c_uint, accumulate(map(len, known.values()), initial=0)),
            integers(c_int, chain.from_iterable(known.values())),
            *map(byref, chain.from_iterable(results)),
            byref(complete),
        )
    except EngineError as error:
        raise ShapeError(f"The shapes do not fit the graph. {error}") from error
    if not complete.value:
        raise ShapeError(f"The shapes of {', '.join(known)} do not settle those of the whole graph.")
    _, ranks, sizes = results[1]
    shapes = {name: tuple(sizes[position][: ranks[position]]) for position, name in enumerate(everything)}
    for node in graph.nodes:
        check_size(shapes[node.name], f"The result of {node.name!r}")
        # MXNet accepts a reshape to another size here, and crashes when it runs.
        if node.op in ("Reshape", "reshape") and node.inputs[0].output == 0:
            before = shapes[graph.nodes[node.inputs[0].node].name]
            if prod(before) != prod(shapes[node.name]):
                raise ShapeError(f"Node {node.name!r} cannot reshape {before} to {shapes[node.name]}.")
    return shapes


class Executor:
    """A graph bound to an array for each variable, and to one for the gradient of some."""

    def __init__(
        self,
        library: Library,
        context: Context,
        graph: Graph | str,
        variables: Mapping[str, NDArray],
        gradients: Mapping[str, NDArray],
        sharing: Executor | None = None,
    ) -> None:
        """The two executors take turns in the same working memory if `sharing` is given."""
        self._library = library
        self._handle = c_void_p()
        self._bound = (variables, gradients)
        symbol = Symbol(library, graph)
        arguments = library.strings(library.MXSymbolListArguments, symbol.handle)
        statistics = library.strings(library.MXSymbolListAuxiliaryStates, symbol.handle)
        self._handle = library.handle(
            library.MXExecutorBindEX,
            symbol.handle,
            *context,
            *(0, None, None, None),  # no parts on other devices
            len(arguments),
            handles([variables[name].handle for name in arguments]),
            handles([gradients[name].handle if name in gradients else None for name in arguments]),
            integers(c_uint, (name in gradients for name in arguments)),  # 1 is "write", 0 is "none"
            len(statistics),
            handles([variables[name].handle for name in statistics]),
            sharing._handle if sharing else None,
        )
        count, outputs = c_uint(), POINTER(c_void_p)()
        library.MXExecutorOutputs(self._handle, byref(count), byref(outputs))
        self.outputs = [NDArray(library, c_void_p(handle), context) for handle in outputs[: count.value]]

    def __del__(self) -> None:
        self._library.MXExecutorFree(self._handle)

    def has_zero_gradients(self) -> bool:
        """Whether some value gets no gradient but zeros, as before a comparison or a `BlockGrad`."""
        listing = c_char_p()
        self._library.MXExecutorPrint(self._handle, byref(listing))
        return bool(re.search(rb"^Op:zeros_like, Name=.*_backward$", listing.value or b"", re.MULTILINE))

    def forward(self, training: bool) -> None:
        self._library.MXExecutorForward(self._handle, training)

    def backward(self, output_gradient: NDArray) -> None:
        self._library.MXExecutorBackwardEx(self._handle, 1, byref(output_gradient.handle), 1)


@contextmanager
def separate_memory() -> Iterator[None]:
    """In executors that are bound meanwhile, no value takes over the memory of a finished one."""
    os.environ["NNVM_EXEC_MATCH_RANGE"] = "0"
    try:
        yield
    finally:
        del os.environ["NNVM_EXEC_MATCH_RANGE"]


class Bindings(Generic[T]):
    """An executor serves one set of input shapes; this keeps those of the shapes used last."""

    def __init__(self) -> None:
        self._kept: dict[tuple[tuple[int, ...], ...], T] = {}

    def get(self, shapes: Shapes, bind: Callable[[Shapes, T | None], T]) -> T:
        """`bind` also receives the latest binding, whose working memory it may share."""
        key = tuple(shapes.values())
        binding = self._kept.pop(key, None)
        if binding is None:
            binding = bind(shapes, next(reversed(self._kept.values()), None))
            if len(self._kept) >= _KEPT_BINDINGS:
                del self._kept[next(iter(self._kept))]
        self._kept[key] = binding
        return binding
