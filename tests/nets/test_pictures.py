from xml.etree import ElementTree

import pytest

import netlink as nl
from netlink.nets.printing import width

SVG = "{http://www.w3.org/2000/svg}"
NAME = '<b onload="x()">$a$ & b'
LABELS = ["<script>x()", "\x1b[2J\x07", "\u202e\x9b"]


@pytest.fixture
def graph():
    layers = {"stem": 4, NAME: [4, nl.Ramp], "sum": nl.TotalLayer(), "出力": 3}
    edges = [("stem", NAME), (["stem", NAME], "sum", "出力")]
    return nl.NetGraph(layers, edges, input=2, output=nl.NetDecoder.classes(LABELS))


def test_the_table_of_a_chain():
    net = nl.NetChain({"hidden": [1000, nl.Ramp], "out": 2}, input=(2, 3))
    assert str(net) == repr(net)
    assert [line.split() for line in str(net).splitlines()] == [
        ["NetChain", "(9,002", "numbers", "in", "4", "arrays,", "not", "initialized)"],
        ["name", "layer", "shape", "numbers"],
        ["Input", "2", "x", "3"],
        ["hidden", "NetChain", "of", "2", "1000", "7,000"],
        ["0", "LinearLayer(1000)", "1000", "7,000"],
        ["1", repr(nl.Ramp), "1000"],
        ["out", "LinearLayer(2)", "2", "2,002"],
        ["Output", "2"],
    ]


def test_the_title_says_what_a_net_lacks():
    net = nl.NetInitialize(nl.NetChain([2], input=3))
    assert str(net).startswith("NetChain (8 numbers in 2 arrays)")
    assert str(net.append(1)).startswith("NetChain (11 numbers in 4 arrays, 2 not initialized)")
    assert str(nl.NetChain([2])).startswith("NetChain (some shapes not yet known)")


def test_shared_arrays_count_once():
    layer = nl.LinearLayer(2, share="both")
    lines = str(nl.NetChain([layer, layer], input=2)).splitlines()
    assert lines[0].startswith("NetChain (6 numbers")
    assert [line.split()[-1] for line in lines[3:5]] == ["6", "2"]


def test_a_graph_s_table_is_printable_aligned_and_shows_the_edges(graph):
    lines = str(graph).splitlines()
    assert all(line.isprintable() for line in lines)
    assert r"\x1b[2J" in lines[-1]
    assert lines[-3].endswith(f"stem, {NAME}")
    assert width(lines[-2].partition("LinearLayer")[0]) == lines[1].index("layer")


def test_a_long_net_is_abridged_unless_it_is_printed():
    net = nl.NetChain([nl.Ramp] * 1000, input=2)
    assert len(str(net).splitlines()) == 1004
    assert len(repr(net).splitlines()) < 100
    assert "940 more layers" in net._repr_svg_()


def test_names_and_labels_stay_text(graph):
    for page in (graph._repr_svg_(), graph._repr_html_()):
        root = ElementTree.fromstring(page)
        assert NAME in "".join(root.itertext())
        assert "<script>x()" in "".join(root.itertext())
        assert not {"script", "b"} & {element.tag.removeprefix(SVG) for element in root.iter()}


def test_boxes_lie_inside_the_picture_and_apart(graph):
    for net in (graph, graph.take(["stem", "sum"]), nl.NetGraph([1, 20, 300]), nl.Ramp, nl.NetMapOperator(3)):
        root = ElementTree.fromstring(net._repr_svg_())
        boxes = [[float(r.get(k)) for k in ("x", "y", "width", "height")] for r in root.iterfind(f"{SVG}g/{SVG}rect")]
        assert len(boxes) == max(1, len(net.children)) + len(net.input_ports) + len(net.output_ports)
        for number, (x, y, across, down) in enumerate(boxes):
            assert 0 <= x <= float(root.get("width")) - across
            assert 0 <= y <= float(root.get("height")) - down
            assert all(y != top or x >= left + wide or left >= x + across for left, top, wide, _ in boxes[:number])
