import numpy as np
import pytest

import netlink as nl

ROW = np.ma.masked_array([1.0, 2.0], [False, True])
CLEAN = np.ones(2)


@pytest.mark.parametrize(
    "batch",
    [np.ma.stack([CLEAN, ROW]), [CLEAN, ROW], (CLEAN, ROW), [[1.0, 1.0], list(ROW)], [[CLEAN], [CLEAN, ROW]]],
)
def test_masked_values_are_refused_however_they_are_nested(batch):
    with pytest.raises(nl.DataError, match="masked"):
        nl.Ramp(batch)
    with pytest.raises(nl.DataError, match="masked"):
        nl.NetTrain(nl.LinearLayer(), (list(batch), [1.0, 2.0]))


def test_masked_values_are_refused_by_coders_and_from_generators():
    image = np.ma.masked_equal(np.eye(2, dtype=np.uint8), 0)
    for images in (image, [image, image]):
        with pytest.raises(nl.DataError, match="masked"):
            nl.NetEncoder.image((2, 2), color_space="Grayscale")(images)
    with pytest.raises(nl.DataError, match="masked"):
        nl.NetDecoder.classes(["a", "b"])(ROW)
    with pytest.raises(nl.DataError, match="masked"):
        nl.NetTrain(nl.LinearLayer(), iter([(CLEAN, ROW)] * 9), round_length=4)


def test_a_mask_that_hides_nothing_is_no_obstacle():
    assert nl.Ramp([np.ma.masked_array([-1.0, 2.0], False)]).tolist() == [[0, 2]]
