import sys
from dataclasses import replace
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest

import netlink as nl
from netlink.devices import Device
from netlink.training import progress
from netlink.training.curves import Curves, svg

X = np.random.default_rng(0).normal(size=(100, 3))


def trained(**options):
    options = {"max_training_rounds": 5, "batch_size": 20, "validation_set": 0.2, "progress": False, **options}
    return nl.NetTrain(nl.LinearLayer(), (X, X.sum(1)), **options).training


@pytest.fixture(scope="module")
def results():
    return trained()


@pytest.fixture
def pyplot():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    yield pyplot
    pyplot.close("all")


def test_the_plot_holds_the_run_s_losses(results, pyplot):
    (ax,) = results.plot().axes
    lines = {line.get_label(): line.get_xydata().tolist() for line in ax.lines}
    assert lines["training"] == [[n, loss] for n, loss in enumerate(results.round_losses, 1)]
    assert lines["validation"] == [[n, loss] for n, loss in enumerate(results.validation_losses, 1)]
    assert lines["batch"] == [[n / 4, loss] for n, loss in enumerate(results.batch_losses, 1)]
    assert lines["best"] == [[results.best_round, min(results.validation_losses)]]


def test_a_title_stays_text(results, pyplot):
    figure, (_, ax) = pyplot.subplots(1, 2)
    named = replace(results, device=Device(1, r"$\unknown$<b>"))
    assert named.plot(ax) is figure
    figure.canvas.draw()
    assert r"$\unknown$<b>" in ax.get_title()
    assert r"$\unknown$<b>" in "".join(ElementTree.fromstring(named._repr_svg_()).itertext())


def test_a_missing_matplotlib_is_named(results, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(nl.ResourceError, match="pip install matplotlib"):
        results.plot()


def test_a_round_that_was_cut_short_ends_at_its_last_batch():
    curves = Curves.of([1.0] * 10, [3, 2, 1], [], 4, 3)
    assert curves.curves[1].x.tolist() == [1, 2, 2.5]


@pytest.mark.parametrize("losses", [[], [0.0], [1.0, 1.0], [-3.0, 2.0], [1e30, 1e-30], np.linspace(1, 2, 100_000)])
def test_any_losses_stay_inside_a_small_picture(losses):
    picture = svg(Curves.of(losses, losses[::2], losses[::2], 2, 1), "title")
    assert len(picture) < 40_000
    for line in ElementTree.fromstring(picture).iterfind("{*}polyline"):
        points = np.array([point.split(",") for point in line.get("points").split()], float)
        assert ((points > 0) & (points < [640, 330])).all()


def test_a_notebook_gets_one_output_that_is_redrawn(monkeypatch):
    outputs = []

    def display(bundle, **options):
        outputs.append(versions := [bundle])
        return SimpleNamespace(update=lambda bundle, raw: versions.append(bundle))

    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=display))
    monkeypatch.setattr(progress, "in_notebook", lambda: True)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_PICTURES", 0)
    results = trained(progress=True)
    ((_, first, *_, last),) = outputs
    assert "round 1" in first["image/svg+xml"]
    assert last == {"text/plain": f"NetTrain: {results.summary()}", "image/svg+xml": results._repr_svg_()}
