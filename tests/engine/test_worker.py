"""The worker process, in the surroundings that users have."""

import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import netlink as nl
from netlink import engine as engines
from netlink.engine.cores import cgroup_limit
from netlink.graph import GraphBuilder

DOUBLE = nl.LinearLayer(1, input=1).with_arrays({"weights": [[2]], "biases": [0]})
PREAMBLE = """
import os, sys, numpy as np, netlink as nl
def fit(**options):
    x = np.linspace(-1, 1, 64)[:, None]
    options = {"max_training_rounds": 60, "learning_rate": 0.1, "progress": False, **options}
    return round(nl.NetTrain(nl.LinearLayer(), (x, 3 * x[:, 0]), **options)([1]), 1)
"""


def script(folder, body):
    (folder / "script.py").write_text(PREAMBLE + textwrap.dedent(body))
    return [sys.executable, folder / "script.py"]


def output_of(folder, body, **options):
    DOUBLE([1])  # so that a first download is not part of the output
    done = subprocess.run(script(folder, body), capture_output=True, text=True, timeout=120, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


def worker_pid():
    with engines.lease(engines.Target()) as worker:
        return worker.pid


def test_a_script_with_no_main_guard_runs_once_and_in_silence(tmp_path):
    body = """
    before = dict(os.environ)
    print(fit(), before == os.environ)
    """
    hostile = {"MXNET_ENGINE_TYPE": "Nonsense", "MXNET_SUBGRAPH_BACKEND": "MKLDNN", "DNNL_VERBOSE": "1"}
    assert output_of(tmp_path, body, env={**os.environ, **hostile}) == "3.0 True"


def test_building_printing_and_saving_start_nothing(tmp_path):
    body = """
    import subprocess
    subprocess.Popen = None
    net = nl.NetInitialize(nl.NetChain([4, nl.Ramp, 2], input=3))
    str(net), net.save("net.netlink"), nl.load("net.netlink")
    print([name for name in ("torch", "pandas", "PIL", "requests", "sklearn", "tqdm") if name in sys.modules])
    """
    environment = {**os.environ, "NETLINK_CACHE_DIR": str(tmp_path / "cache")}
    assert output_of(tmp_path, body, cwd=tmp_path, env=environment) == "[]"
    assert not (tmp_path / "cache").exists()


@pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")
def test_beside_an_imported_torch(tmp_path):
    body = """
    import torch
    torch.ones(64, 64) @ torch.ones(64, 64)
    print(fit(), torch.ones(3).sum().item())
    """
    assert output_of(tmp_path, body) == "3.0 3.0"


def test_a_module_in_the_working_folder_does_not_reach_the_worker(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/pickle.py").write_text("raise SystemExit('the wrong pickle')")
    assert output_of(tmp_path, "print(fit())", cwd=tmp_path / "elsewhere") == "3.0"


@pytest.mark.parametrize("state", ["idle", "computing"])
def test_no_worker_outlives_a_killed_parent(tmp_path, state):
    body = f"""
    import time
    from netlink import engine
    fit()
    with engine.lease(engine.Target()) as worker:
        net = nl.NetInitialize(nl.NetChain([1000, nl.LinearLayer(())], input=1000))
        program = net.evaluation.compile(net.input_shapes).program
        trainer = worker.create("trainer", engine.TrainingJob(program, engine.UpdateRule("sgd"), {{"0/weights": 1}}, 0))
        worker.call(trainer, "hold", {{"Input": np.ones((1, 1000))}})
        if {state == "computing"}:
            worker.send(trainer, "run", engine.Rows(np.zeros(10**6, int), range(10**6 + 1)), 0, np.zeros(10**6))
        print(worker.pid, flush=True)
        time.sleep(100)
    """
    with subprocess.Popen(script(tmp_path, body), stdout=subprocess.PIPE) as parent:
        pid = int(parent.stdout.readline())
        assert is_running(pid)
        parent.kill()
    deadline = time.monotonic() + 20
    while is_running(pid) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not is_running(pid)


def test_a_dead_worker_is_an_error_with_its_last_output_and_is_replaced():
    def crash(report):
        os.kill(pid, signal.SIGSEGV)

    nl.shutdown()
    pid = worker_pid()
    with pytest.raises(nl.EngineError, match=r"(?s)worker .*Its last output:.*Segmentation fault"):
        nl.NetTrain(DOUBLE, [([1], [2])], max_training_rounds=10**6, progress_function=crash, progress=False)
    assert DOUBLE([4]) == [8]
    assert worker_pid() != pid


def test_an_engine_refusal_is_an_error_with_its_cause():
    builder = GraphBuilder()
    graph = builder.build({"y": builder.op("Activation", builder.variable("x"), act_type="wobble")})
    with pytest.raises(nl.EngineError, match="wobble"):
        engines.evaluate(engines.Target(), engines.Program(graph, {}), {"x": np.ones((1, 1))})
    assert DOUBLE([4]) == [8]


def test_a_worker_survives_the_thread_that_started_it():
    nl.shutdown()
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(lambda n: DOUBLE([n]).item(), range(200))) == list(range(0, 400, 2))
    assert DOUBLE([4]) == [8]


def in_child(number):
    return DOUBLE([number]).item(), worker_pid()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_children_have_workers_of_their_own():
    mine = worker_pid()
    with multiprocessing.get_context("fork").Pool(2) as children:
        results, pids = zip(*children.map(in_child, range(6)), strict=True)
    assert results == (0, 2, 4, 6, 8, 10)
    assert mine not in pids
    assert in_child(4) == (8, mine)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_large_batches_need_no_room_in_dev_shm():
    assert DOUBLE(np.ones((100_000, 1))).sum() == 200_000
    for pid in (os.getpid(), worker_pid()):
        mapped = Path(f"/proc/{pid}/maps").read_text().splitlines()
        assert not [line for line in mapped if "/dev/shm/" in line and "/sem." not in line]


@pytest.mark.parametrize(
    ("files", "membership", "cores"),
    [
        ({"cpu.max": "max 100000"}, "0::/", None),
        ({"cpu.max": "50000 100000"}, "0::/", 1),
        ({"job/cpu.max": "300000 100000", "job/step/cpu.max": "800000 100000"}, "0::/job/step", 3),
        ({"cpu,cpuacct/cpu.cfs_quota_us": "200000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, "4:cpu,cpuacct:/a", 2),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, "4:cpu:/", None),
    ],
)
def test_cgroup_quotas(tmp_path, files, membership, cores):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cgroup_limit(tmp_path, membership) == cores


@pytest.mark.skipif(sys.platform != "linux", reason="needs affinity masks")
def test_an_affinity_mask_limits_the_threads(tmp_path):
    body = """
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    from netlink.engine.cores import thread_count
    print(thread_count())
    """
    assert output_of(tmp_path, body, env={**os.environ, "NETLINK_THREADS": "64"}) == "1"
