"""Time what asking for a GPU adds to a call on this machine, in fresh processes: `python tools/benchmark_devices.py`.

With no usable card, that is finding out why. With one, it is the choice with a remembered self-test, and the short
test that each worker takes before a run and again after it.
"""

import json
import statistics
import subprocess
import sys
import time
import warnings

RUNS = 7


def measure() -> dict[str, float]:
    import netlink as nl
    from netlink.devices import place

    place("CPU")
    warnings.simplefilter("ignore", nl.DeviceFallbackWarning)
    started = time.perf_counter()
    placement = place("GPU")
    seconds = {f"choosing {placement.device} ({placement.fallback_reason or 'usable'})": time.perf_counter() - started}
    if placement.device != "CPU":
        from netlink.devices import trust
        from netlink.engine import lease

        with lease(placement.target) as worker:
            for moment in ("before", "after"):
                started = time.perf_counter()
                trust.check(worker, placement.cards[0], ["linear"])
                seconds[f"the test {moment} a run of a linear net"] = time.perf_counter() - started
    return seconds


def main() -> None:
    command = [sys.executable, __file__, "--once"]
    # The first run may fetch paclets and take the whole self-test.
    _, *runs = (json.loads(subprocess.check_output(command)) for _ in range(RUNS + 1))
    for name in runs[0]:
        print(f"{1e3 * statistics.median(run[name] for run in runs):7.1f} ms  {name}")


if __name__ == "__main__":
    print(json.dumps(measure())) if sys.argv[1:] == ["--once"] else main()
