import numpy as np
import pytest
from click.testing import CliRunner

import netlink as nl
from netlink.cli.main import main
from tests.formats.mxnet_files import classifier, normal


def convert(*arguments):
    return CliRunner().invoke(main, ["convert", *map(str, arguments)])


def test_to_netlink_and_back(tmp_path):
    model = classifier(tmp_path)
    model.write(epoch=5)
    assert "--epoch" in convert(model.path, tmp_path / "a.netlink").output
    assert convert(model.path, tmp_path / "a.netlink", "--epoch", 5, "--input", "3x8x8").exit_code == 0
    assert nl.load(tmp_path / "a.netlink").input_shapes == {"Input": (3, 8, 8)}
    assert convert(tmp_path / "a.netlink", tmp_path / "b-symbol.json").exit_code == 0
    x = normal(2, 3, 8, 8)
    np.testing.assert_allclose(nl.load(tmp_path / "b-symbol.json")(x), nl.load(model.path, epoch=5)(x), rtol=1e-5)


def test_to_onnx(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    model, x = classifier(tmp_path), normal(5, 3, 8, 8)
    assert convert(model.path, tmp_path / "a.onnx", "--input-shape", "3,8,8").exit_code == 0
    session = runtime.InferenceSession(tmp_path / "a.onnx")
    np.testing.assert_allclose(
        session.run(None, {session.get_inputs()[0].name: x})[0], nl.load(model.path)(x), rtol=1e-4
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.txt"], "is neither"),
        (["a.netlink", "--input", "big"], "not a shape"),
        (["a.netlink", "--input", "1,8,8"], "cannot take examples of shape 1 x 8 x 8"),
        (["a.netlink", "--input", "1,3,8,8"], "without the batch"),
    ],
)
def test_mistakes_are_named(tmp_path, arguments, message):
    result = convert(classifier(tmp_path).path, tmp_path / arguments[0], *arguments[1:])
    assert result.exit_code != 0
    assert message in result.output
    assert not (tmp_path / arguments[0]).exists()
