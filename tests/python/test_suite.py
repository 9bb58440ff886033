"""The suite's own rules, on small suites that use its conftest.py."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

HERE = Path(__file__).parent
SKIPS = """
import pytest
from require_gpu import skip_on_any_machine

def test_gpu_fixture(gpu): pass
def test_target(target): pass
def test_torch(torch): pass
def test_no_toolkit(cuda_build): pass
def test_no_cutlass(cutlass_tools): pass
def test_of_the_cpu(): pytest.skip("for another processor")

class TestWithAGpu:
    @pytest.fixture
    def cuda_build(self): pass
    def test_in_its_body(self, cuda_build): pytest.skip("CUPTI gave nothing")
    def test_offline(self, cuda_build): skip_on_any_machine("no network")
"""
OF_THE_GPU = ["gpu_fixture", "target[gpu]", "torch", "no_toolkit", "no_cutlass", "in_its_body"]
SHARING = """
import os, pathlib, time, pytest

@pytest.mark.parametrize("i", [pytest.param(i, marks=[pytest.mark.alone] * (i % 3 == 0)) for i in range(9)])
def test_share(i):
    pathlib.Path(f"{i}.running").touch()
    time.sleep(0.1)
    assert i % 3 or len(list(pathlib.Path().glob("*.running"))) == 1
    pathlib.Path(f"{i}.running").unlink()
    pathlib.Path(os.environ["PYTEST_XDIST_WORKER"] + ".cache").write_text(os.environ["BRAZE_CACHE_DIR"])
"""


def run_suite(folder, source, *options, **variables):
    """Whether pytest succeeded, and what became of each test."""
    shutil.copy(HERE / "conftest.py", folder)
    (folder / "test_it.py").write_text(source)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "CUDA_VISIBLE_DEVICES": ""} | variables
    command = [sys.executable, "-m", "pytest", "--junit-xml=report.xml", *options]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=False)
    outcomes = {}
    for case in ElementTree.parse(folder / "report.xml").iter("testcase"):
        outcome = case[0].tag if len(case) else "passed"
        if outcome in ("failure", "error") and "BRAZE_REQUIRE_GPU is set" in case[0].text:
            outcome = "refused"
        outcomes[case.get("name").removeprefix("test_")] = outcome
    return done.returncode == 0, outcomes


@pytest.mark.parametrize(("setting", "outcome"), [("", "skipped"), ("1", "refused")])
def test_a_gpu_skip_fails_if_a_gpu_is_required(tmp_path, setting, outcome):
    # A `braze` whose doctor finds nothing.
    succeeded, outcomes = run_suite(tmp_path, SKIPS, BRAZE_REQUIRE_GPU=setting, BRAZE_BIN=shutil.which("true"))
    others = {"target[cpu]": "passed", "of_the_cpu": "skipped", "offline": "skipped"}
    assert outcomes == dict.fromkeys(OF_THE_GPU, outcome) | others
    assert succeeded == (outcome == "skipped")


def test_workers_share_one_cache_and_leave_a_marked_test_alone(tmp_path):
    succeeded, outcomes = run_suite(tmp_path, SHARING, "-n2", BRAZE_CACHE_DIR="")
    assert succeeded, outcomes
    first, second = (path.read_text() for path in tmp_path.glob("*.cache"))
    assert first == second != os.environ["BRAZE_CACHE_DIR"]
    assert not Path(first).parent.exists()
