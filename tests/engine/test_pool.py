"""Which worker a caller gets."""

import pytest

import netlink as nl
from netlink.devices import selftest
from netlink.engine import Target, borrow, lease, reserve


@pytest.mark.parametrize("is_reserved", [False, True])
def test_training_takes_the_serving_worker_only_if_it_is_not_reserved(is_reserved):
    nl.shutdown()
    if is_reserved:
        reserve(Target())
    with borrow(Target()) as serving:
        pass
    with lease(Target()) as training:
        assert (training is serving) != is_reserved
    with borrow(Target()) as again:
        assert again is serving
    nl.shutdown()
    assert not serving.alive


def test_a_cpu_worker_is_retired_after_many_trainers():
    nl.shutdown()
    pids = []
    for _ in range(51):
        with lease(Target()) as worker:
            worker.release(worker.create("trainer", selftest._case("linear").job))
            pids.append(worker.pid)
    assert len(set(pids[:50])) == 1
    assert pids[50] != pids[0]
