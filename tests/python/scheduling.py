"""A pytest plug-in: what pytest-xdist's workers share, which is a kernel cache, the cores and the GPU."""

import fcntl
import math
import os
import tempfile
from pathlib import Path

import pytest


def pytest_configure(config):
    """The workers start later, and inherit these variables."""
    patch, folder = pytest.MonkeyPatch(), tempfile.TemporaryDirectory(prefix="braze-tests-")
    config.add_cleanup(patch.undo)
    config.add_cleanup(folder.cleanup)
    defaults = {"BRAZE_CACHE_DIR": Path(folder.name, "cache")}  # never the user's own cache, unasked
    if workers := config.getoption("numprocesses", None):
        share = max(1, len(os.sched_getaffinity(0)) // workers)
        # Braze keeps two threads, or its kernels would never be split.
        defaults |= {"OMP_NUM_THREADS": share, "OPENBLAS_NUM_THREADS": share, "BRAZE_NUM_THREADS": max(2, share)}
    for name, value in defaults.items():
        if not os.environ.get(name):
            patch.setenv(name, str(value))


@pytest.hookimpl(trylast=True)  # after `-m` deselects
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: bool(item.get_closest_marker("alone")))  # last, so that no worker idles for long

    # CUTLASS's builds take a minute and up to 16 GB for each test. Each worker is dealt a run of neighbouring tests,
    # so these go to the heads of as many runs as the memory allows.
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    lanes = max(1, min(workers, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 34))
    slow = [item for item in items if {"gpu", "cutlass_tools"} <= set(getattr(item, "fixturenames", ()))]
    total, items[:] = len(items), [item for item in items if item not in slow]
    for lane in range(lanes):
        head = math.ceil(lane * total / workers)
        items[head:head] = slow[lane::lanes]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    lock = os.open(item.config.rootpath, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX if item.get_closest_marker("alone") else fcntl.LOCK_SH)
        return (yield)
    finally:
        fcntl.flock(lock, fcntl.LOCK_UN)  # closing wouldn't do, if a forked child lives on
        os.close(lock)
