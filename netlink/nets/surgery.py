"""The edits behind a net's methods. Each follows its key into nested parts, and returns a new net."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from netlink.errors import OptionError, ShapeError, suggest
from netlink.nets.chain import NetChain
from netlink.nets.containers import Wired, as_net, named_layers
from netlink.nets.draft import Draft, Entry, bare, unused
from netlink.nets.net import Net, check_name
from netlink.nets.paths import Key, UnknownPartError, is_position, key_of, steps_of
from netlink.nets.wiring import End
from netlink.records import brief


def extract(net: Net, key: Key) -> Any:
    step, *rest = steps_of(key)
    if not net.children and isinstance(name := key_of([step, *rest]), str) and net.values:
        if name not in net.values:
            raise UnknownPartError(f"The {type(net).__name__} has no array {name!r}. {suggest(name, net.values)}")
        return net.values[name]
    if isinstance(step, slice):
        names = _sliced(net, step)
        part = take(net, names[0], names[-1])
    else:
        part = _cut_out(net, net.name_of(step))
    return part[key_of(rest)] if rest else part


def take(net: Net, first: Key | None, last: Key | None) -> Net:
    """None stands for the net's own end."""
    draft = _opened(net, "take")
    start, *inside_start = (None,) if first is None else steps_of(first)
    start = None if start is None else net.name_of(start)
    stops = [_last_steps(net, each) for each in ([] if last is None else last if isinstance(last, list) else [last])]
    inside_stop = {name: rest for name, *rest in stops}
    if last is not None and (not stops or len(inside_stop) < len(stops)):
        raise OptionError(f"`take` needs one or more different layers to end at, but they are {brief(last)}.")
    if isinstance(net, NetChain) and len(stops) > 1:
        raise OptionError("A chain has one end. For the outputs of several layers, use `activation`.")
    draft.keep(start, None if last is None else list(inside_stop))
    for name in dict.fromkeys([*([start] if start else []), *inside_stop]):
        begin, end = inside_start if name == start else [], inside_stop.get(name)
        if begin or end:
            ends = (key_of(begin), key_of(end) if end else -1) if begin else (key_of(end or ()),)
            part = net[name]
            taken = take(part, ends[0], None) if part.children and not end else part.take(*ends)
            draft.replace_edited(name, taken, is_cut=not _is_start(part, begin))
    if any(inside_stop.values()):
        draft.keep(None, list(inside_stop))  # a part that was cut short may need fewer of its inputs
    return draft.built()


def drop(net: Net, first: Key, last: Key | None) -> Net:
    if isinstance(first, list) and last is None:
        paths = [steps_of(key) for key in first]
    else:
        paths = [steps_of(key) for key in ((first,) if last is None else (first, last))]
    if any(len(path) > 1 for path in paths):
        if not all(len(path) > 1 and net.name_of(path[0]) == net.name_of(paths[0][0]) for path in paths):
            raise OptionError(f"The layers to drop at once must be in the same chain or graph: {brief(paths)}.")
        inner = [key_of(path[1:]) for path in paths]
        return _inside(net, paths[0][0], lambda part: part.drop(inner) if last is None else part.drop(*inner))
    draft = _opened(net, "drop")
    if last is not None:
        between = Draft(draft.net)
        between.keep(net.name_of(paths[0][0]), [net.name_of(paths[1][0])])
        draft.drop(set(between.layers))
    else:
        draft.drop(
            {n for (step,) in paths for n in (_sliced(net, step) if type(step) is slice else [net.name_of(step)])}
        )
    return draft.built()


def append(net: Net, layers: Sequence[Any], name: str | None) -> Net:
    draft = _as_draft(net)
    draft.append(_entries(layers, name))
    return draft.built()


def prepend(net: Net, layers: Sequence[Any], name: str | None) -> Net:
    draft = _as_draft(net)
    draft.prepend(_entries(layers, name))
    return draft.built()


def insert(net: Net, key: Key, layers: Sequence[Any], name: str | None) -> Net:
    step, *rest = steps_of(key)
    if rest:
        return _inside(net, step, lambda part: part.insert(key_of(rest), *layers, name=name))
    draft = _as_draft(net)
    if is_position(step) and step == len(draft.layers):
        draft.append(_entries(layers, name))
    else:
        draft.insert(draft.net.name_of(step), _entries(layers, name))
    return draft.built()


def replace(net: Net, key: Key, new: Any) -> Net:
    step, *rest = steps_of(key)
    if isinstance(step, str) and not rest and step not in net.children:
        if step in net.input_ports:
            return bare(net).changed(input={**net.input, step: new}, output=net.output)
        if step in net.output_ports:
            return bare(net).changed(input=net.input, output={**net.output, step: new})
    if rest:
        return _inside(net, step, lambda part: part.replace(key_of(rest), new))
    name = net.name_of(step)
    layer = as_net(new, f"The new layer {name}")
    if not isinstance(net, Wired):
        return net.with_part((name,), layer)
    draft, fed = Draft(net), net.wiring.feeding[name].values()
    draft.replace(name, layer)
    if any(end.layer is not None and end not in draft.feeding[name].values() for end in fed):
        raise ShapeError(
            f'Layer "{name}" has {len(fed)} inputs, and a {type(layer).__name__} cannot take them all. '
            "Choose a layer that can, or `drop` the others first."
        )
    return draft.built()


def join(net: Net, others: Sequence[Any]) -> Net:
    for given in others:
        draft, other = _as_draft(net), as_net(given, "The net to join")
        entries: list[Entry] = [(None, other)]
        if isinstance(other, NetChain) and other.share is None:
            # Its end layers carry what it declares, so that a misfit is noticed and its decoder is kept.
            ends = {name: other[name] for name in (other.name_of(0), other.name_of(-1))}
            taken, entries = set(draft.layers), []
            for position, (name, layer) in enumerate({**other.layers, **ends}.items()):
                if name == str(position):
                    entries.append((None, layer))
                else:
                    taken.add(free := unused(name, taken))
                    entries.append((free, layer))
        draft.append(entries)
        net = _as_draft(draft.built()).built()  # once more, to shed what was declared at the seam
    return net


def rename(net: Net, names: Mapping[Key, str]) -> Net:
    own: dict[str, str] = {}
    inner: dict[str, dict[Key, str]] = {}
    for key, new in names.items():
        step, *rest = steps_of(key)
        if rest:
            inner.setdefault(net.name_of(step), {})[key_of(rest)] = new
        else:
            own[net.name_of(step)] = check_name("A layer's name", new)
    net = net.with_children({n: part.rename(inner[n]) if n in inner else part for n, part in net.children.items()})
    if not own:
        return net
    taken: set[str] = set()
    for name in net.children:
        if (new := own.get(name, name)) in taken:
            raise OptionError(f'Two layers would be called "{new}". Choose another name.')
        taken.add(new)
    return _opened(net, "rename").built(own)


def _cut_out(net: Net, name: str) -> Net:
    """A part that knows the shapes that reach it, and has the net's coders where it is at the net's ends."""
    part = bare(net.separable_children[name])
    inputs: dict[str, Any] = {port: tensor.shape for port, tensor in net.traced.inputs.get((name,), {}).items()}
    outputs = dict(part.output)
    if isinstance(net, Wired):
        inputs.update({p: net.input.get(s.port) for p, s in net.wiring.feeding[name].items() if s.layer is None})
        ends = {source: net.output[port] for port, source in net.wiring.results.items() if port in net.output}
        outputs.update({port: ends[End(name, port)] for port in part.output_ports if End(name, port) in ends})
    return part.changed(input={port: inputs.get(port) for port in part.input_ports}, output=outputs)


def _inside(net: Net, step: Any, edit: Callable[[Net], Net]) -> Net:
    name = net.name_of(step)
    edited = edit(net[name])
    if not isinstance(net, Wired):
        return net.with_part((name,), bare(edited))
    draft = Draft(net)
    draft.replace_edited(name, edited)
    return draft.built()


def _opened(net: Net, method: str) -> Draft:
    if not isinstance(net, Wired):
        raise OptionError(f"`{method}` works on the layers of a chain or a graph, but this is a {type(net).__name__}.")
    return Draft(net)


def _as_draft(net: Net) -> Draft:
    """Any other net is the one layer of a chain."""
    return Draft(net if isinstance(net, Wired) else NetChain([net]))


def _entries(layers: Sequence[Any], name: str | None) -> list[Entry]:
    """A list or a dict stands for the layers in it, unless it is given a name."""
    if name is not None:
        return [(check_name("A layer's name", name), as_net(layers[0] if len(layers) == 1 else layers, "The layer"))]
    if len(layers) == 1 and isinstance(layers[0], Mapping):
        return list(named_layers(layers[0]).items())
    is_list = len(layers) == 1 and isinstance(layers[0], (list, tuple))
    return [(None, layer) for layer in named_layers(layers[0] if is_list else layers).values()]


def _last_steps(net: Net, key: Key) -> tuple[Any, ...]:
    """The path of a layer to end at. An output port stands for the layer that makes it."""
    step, *rest = steps_of(key)
    if isinstance(net, Wired) and isinstance(step, str) and step not in net and step in net.wiring.results:
        step = net.wiring.results[step].layer
    return net.name_of(step), *rest


def _is_start(net: Net, steps: Sequence[Any]) -> bool:
    """Whether the layer at a path reads the net's own inputs."""
    if not steps or not isinstance(net, Wired):
        return not steps
    name = net.name_of(steps[0])
    return all(end.layer is None for end in net.wiring.feeding[name].values()) and _is_start(net[name], steps[1:])


def _sliced(net: Net, span: slice) -> list[str]:
    """The ends are positions or names, and as ever the stop is left out."""
    if not isinstance(net, NetChain):
        raise OptionError(f"Only a chain can be sliced, but this is a {type(net).__name__}. Use `take`.")
    if span.step not in (None, 1):
        raise OptionError(f"A slice of a chain cannot have the step {brief(span.step)}. Use `drop` with a list.")
    names = list(net.layers)
    start, stop = (e if e is None or is_position(e) else names.index(net.name_of(e)) for e in (span.start, span.stop))
    if not names[start:stop]:
        raise OptionError(f"The slice {span.start}:{span.stop} covers none of the chain's {len(names)} layers.")
    return names[start:stop]
