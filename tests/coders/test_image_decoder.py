import numpy as np
import pytest

import netlink as nl

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 2, 4, 3), np.uint8)


def test_it_undoes_the_encoder():
    net = nl.ElementwiseLayer("Ramp", input=nl.NetEncoder.image((4, 2)), output=nl.NetDecoder.image())
    np.testing.assert_array_equal(np.asarray(net(PIXELS[0])), PIXELS[0])
    assert [image.mode for image in net(PIXELS)] == ["RGB"] * 5
    assert nl.NetMeasurements(net, (PIXELS, PIXELS), "MeanDeviation") < 1e-6
    assert nl.NetMeasurements(net, (PIXELS, 0 * PIXELS), "MeanDeviation") == pytest.approx(PIXELS.mean() / 255)


def test_pixels_are_clipped_and_nan_is_refused():
    assert np.asarray(nl.NetDecoder.image()([[[-1, 0.5, 2]]])).tolist() == [[0, 128, 255]]
    with pytest.raises(nl.DataError, match="NaN"):
        nl.NetDecoder.image()([[[np.nan]]])
    with pytest.raises(nl.ShapeError, match="1 channels x height x width"):
        nl.LinearLayer((3, 2, 2), input=4, output=nl.NetDecoder.image("Grayscale"))
