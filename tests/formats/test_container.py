import errno
import os
import pickle

import numpy as np
import pytest
from safetensors.numpy import save_file

import netlink as nl
from netlink.formats.container import write_container

NET = nl.NetInitialize(
    nl.NetChain({"größe <b>": 3, "end": nl.SoftmaxLayer()}, input=2, output=nl.NetDecoder.classes(["a", 2, 0.5]))
)


@pytest.fixture
def path(tmp_path):
    NET.save(tmp_path / "net.netlink")
    return tmp_path / "net.netlink"


def test_a_net_comes_back_whole(path):
    loaded = nl.load(str(path))
    assert loaded == NET
    assert loaded.classes == ["a", 2, 0.5]
    np.testing.assert_array_equal(loaded([1, 2], "Probabilities"), NET([1, 2], "Probabilities"))


def test_a_net_with_no_arrays_yet_can_be_saved(path):
    net = nl.NetChain([nl.LinearLayer(), nl.SoftmaxLayer()])
    net.save(path)
    assert nl.load(path) == net


def test_every_truncation_is_refused_by_name(path):
    whole = path.read_bytes()
    for length in range(0, len(whole), 7):
        path.write_bytes(whole[:length])
        with pytest.raises(nl.FormatError, match=r"net\.netlink"):
            nl.load(path)


def test_no_flipped_bit_gives_another_net(path):
    whole, refused = path.read_bytes(), 0
    for position in range(len(whole)):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 1 << position % 8]) + whole[position + 1 :])
        try:
            assert nl.load(path) == NET
        except nl.FormatError:
            refused += 1
    assert refused > 0.98 * len(whole)


def test_other_files_are_refused(path):
    with pytest.raises(nl.FormatError, match="does not exist"):
        nl.load(path.with_name("absent.netlink"))
    path.write_bytes(pickle.dumps(NET))
    with pytest.raises(nl.FormatError, match="not a netlink net"):
        nl.load(path)
    save_file({"weights": np.ones(2)}, path)
    with pytest.raises(nl.FormatError, match="not a netlink net"):
        nl.load(path)
    write_container(path, "net", 99, NET)
    with pytest.raises(nl.FormatError, match=r"version 99.*Upgrade"):
        nl.load(path)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def full_disk(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(nl.FormatError, match="No space left"):
        nl.Ramp.save(path)
    assert list(path.parent.iterdir()) == [path]
    assert nl.load(path) == NET


def test_saving_again_keeps_a_file_private(path):
    path.chmod(0o600)
    NET.save(path)
    assert path.stat().st_mode & 0o777 == 0o600
