from pathlib import Path

import pandas as pd

import netlink as nl


def test_coders_saved_by_the_first_release_mean_the_same():
    net = nl.load(Path(__file__).parent / "samples" / "coders-1.netlink")
    encoded = {
        "tokens": ("DON\u2019T, cafe\u0301 你好", [0, 3, 1, 2, 3]),
        "characters": ("b?", [1, 2, 2]),
        "classes": (2, [0, 1]),
        "boolean": (True, [1]),
        "scalar": (13, [1.5]),
        "standardized": ([3, 0], [1, -0.5]),
    }
    for name, (value, expected) in encoded.items():
        assert net[f"in {name}"].encoder("Input")(value).tolist() == expected

    def decoded(name, array):
        return net[f"out {name}"].decoder("Output")(array)

    assert decoded("tokens", [[[0, 1, 0], [0, 0, 1]]]) == ["yes <unknown>"]
    assert decoded("characters", [0, 1]) == "b"
    assert decoded("ctc", [[1, 0, 0], [0, 0, 1], [1, 0, 0]]) == "aa"
    assert decoded("boolean", [0.9]) is True
    assert decoded("image", [[[1.0]]]).getpixel((0, 0)) == 255
    assert decoded("standardized", [1, -0.5]).tolist() == [3, 0]


def test_saved_names_of_columns_mean_the_same():
    net, frame = nl.load(Path(__file__).parent / "samples" / "columns-1.netlink"), pd.DataFrame({"a": [6], "b": [5]})
    assert net.encoder("plain")(frame).tolist() == [[5, 6]]
    assert net.encoder("scaled")(frame).tolist() == [[2, 1]]
