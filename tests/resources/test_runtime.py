"""Loading, always in a child process."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from netlink import resources
from netlink.errors import ResourceError
from netlink.resources import pins
from tests.resources.support import compiled, flip

pytestmark = pytest.mark.skipif(resources.current_platform() != "linux-x86_64", reason="uses Linux's loader")

WORKER = """
import pickle, sys
from netlink import errors, resources
runtime = pickle.load(sys.stdin.buffer)
try:
    engine = runtime.load()
    result = eval(sys.argv[1])
except errors.ResourceError as error:
    result = error
pickle.dump(result, sys.stdout.buffer)
"""


def in_worker(runtime, expression="resources.mapped_libraries(runtime)", **variables):
    environment = runtime.environment(os.environ | variables)
    command = [sys.executable, "-c", WORKER, expression]
    worker = subprocess.run(command, input=pickle.dumps(runtime), env=environment, stdout=subprocess.PIPE, check=True)
    if isinstance(result := pickle.loads(worker.stdout), ResourceError):
        raise result
    return result


def by_name(libraries):
    return {Path(library.path).name: library for library in libraries}


def test_the_real_engine_loads_and_is_on_record():
    runtime = resources.require("mxnet-cpu")
    assert hash(pickle.loads(pickle.dumps(runtime))) == hash(runtime)
    libraries, maps = in_worker(runtime, "resources.mapped_libraries(runtime), open('/proc/self/maps').read()")
    mapped = {line.split(maxsplit=5)[-1] for line in maps.splitlines() if ".so" in line and ".cpython-" not in line}
    assert {library.path for library in libraries} == mapped
    found = by_name(libraries)
    assert (found["libmxnet.so"].version, found["libmxnet.so"].origin) == ("1.9.1", "mxnet-cpu")
    assert (found["libopenblas.so.0"].version, found["libopenblas.so.0"].origin) == ("0.3.13", "mxnet-cpu")
    assert f"glibc {found['libc.so.6'].version}" == os.confstr("CS_GNU_LIBC_VERSION")


def test_pips_libraries_are_told_from_the_systems():
    import numpy  # noqa: F401

    libraries = resources.mapped_libraries(None)
    assert {library.origin for library in libraries if "/numpy.libs/" in library.path} == {"pip"}
    assert by_name(libraries)["libc.so.6"].origin == "system"


@pytest.fixture
def runtime(site):
    """An engine that needs a driver, and opens a part of cuDNN only when called, with a search path of its own."""
    decoys = site.root / "decoys"
    compiled(decoys / "libcudnn_ops.so.8", "int cudnnGetVersion(void) { return 8100; }")
    compiled(decoys / "libcuda.so.1", "int cuDriverGetVersion(int *v) { *v = 12040; return 0; }")
    part = compiled(site.root / "libcudnn_ops.so.8", "int cudnnGetVersion(void) { return 8906; }")
    source = """#include <dlfcn.h>
        int work(void) { return ((int (*)(void))dlsym(dlopen("libcudnn_ops.so.8", 2), "cudnnGetVersion"))(); }"""
    engine = compiled(site.root / "libengine.so", source, f"-Wl,--disable-new-dtags,-rpath,{decoys}", "-ldl")
    site.add("dnn", files={part.name: part.read_bytes()}, preload=[f"lib/{part.name}"])
    keys = {"engine": "lib/libengine.so", "requires": ["dnn"], "system_libraries": ["libcuda.so.1"]}
    site.add("engine", files={engine.name: engine.read_bytes()}, **keys)
    site.install("engine")
    return resources.require("engine")


def test_paclets_win_over_every_search_path(site, runtime):
    decoys = site.root / "decoys"
    variables = {"LD_LIBRARY_PATH": str(decoys), "LD_PRELOAD": str(decoys / "libcudnn_ops.so.8")}
    version, libraries = in_worker(runtime, "engine.work(), resources.mapped_libraries(runtime)", **variables)
    assert version == 8906
    assert [(Path(each.path).name, each.version, each.origin) for each in libraries[:3]] == [
        ("libcudnn_ops.so.8", "8.9.6", "dnn"),
        ("libengine.so", None, "engine"),
        ("libcuda.so.1", "12.4", "driver"),
    ]


def test_loading_marks_the_paclets_as_in_use(site, runtime):
    with pytest.raises(ResourceError, match="in use by a running program: dnn, engine"):
        in_worker(runtime, "resources.remove('dnn', 'engine')", LD_LIBRARY_PATH=str(site.root / "decoys"))
    assert len(resources.remove("dnn", "engine")) == 2


def test_a_change_after_require_is_noticed_before_loading(runtime):
    flip(runtime.installed[0][1] / "lib/libcudnn_ops.so.8")
    with pytest.raises(ResourceError, match="has changed since it was verified"):
        in_worker(runtime)


def test_all_that_is_missing_is_listed_at_once(site):
    site.add("a", system_libraries=["libabsent.so.1", "libz.so.1"])
    site.add("b", requires=["a"], engine="lib/libb.so", system_libraries=["libabsent.so.2"])
    site.install("b")
    with pytest.raises(ResourceError) as caught:
        in_worker(resources.require("b"))
    assert [line.split(":")[0] for line in str(caught.value).splitlines()[1:]] == [
        "  libabsent.so.1",
        "  libabsent.so.2",
    ]
    assert resources.require("b")._remedy("libz.so.1") == "`apt install zlib1g` or `dnf install zlib`"


def test_a_stand_in_is_used_only_where_the_system_lacks_it(site, monkeypatch):
    spare = compiled(site.root / "libspare-1234.so", "int spare(void) { return 7; }")  # renamed, as wheels do
    linked = compiled(site.root / "system" / "libspare.so.1", "int spare(void) { return 1; }")
    engine = compiled(site.root / "libe.so", "int spare(void); int work(void) { return spare(); }", linked)
    site.add("spare", files={"libspare.so.1": spare.read_bytes()})
    site.add("e", files={"libe.so": engine.read_bytes()}, engine="lib/libe.so", stand_ins=["spare"])
    site.install("e")
    assert in_worker(resources.require("e"), "engine.work()") == 7
    monkeypatch.setenv("LD_LIBRARY_PATH", str(linked.parent))
    assert [paclet.name for paclet in pins.with_requirements(["e"])] == ["e"]
    assert in_worker(resources.require("e"), "engine.work()") == 1


def test_the_record_survives_damage_and_needs_nothing_writable(site, monkeypatch):
    libraries = resources.mapped_libraries(None)
    assert resources.loaded() == ()
    resources.record_loaded(libraries)
    assert resources.loaded() == libraries
    (site.cache / "loaded.json").write_text('{"libraries": [1]}')
    assert resources.loaded() == ()
    shutil.rmtree(site.cache)
    site.cache.touch()
    resources.record_loaded(libraries)
    assert resources.loaded() == ()


def test_requiring_an_installed_paclet_imports_nothing_heavy():
    resources.require("mxnet-cpu")
    code = "import sys; from netlink import resources; resources.require('mxnet-cpu'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"requests", "filelock", "isal", "tqdm", "netlink.resources.installer"} & set(modules)
