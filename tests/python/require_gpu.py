"""A pytest plug-in: with BRAZE_REQUIRE_GPU=1, a test of the GPU or of its tools fails where it would be skipped."""

import os

import pytest

_UNRELATED = "not for want of a GPU"


def skip_on_any_machine(reason):
    """Skips even under BRAZE_REQUIRE_GPU: for what no GPU would cure, such as a missing network or browser."""
    pytest.skip(f"{reason} ({_UNRELATED})")


def require_sm_90(target, reason):
    """Where BRAZE_GPU_TARGET asks for another plan, no GPU would cure the skip."""
    if target != "sm_90":
        (skip_on_any_machine if os.environ.get("BRAZE_GPU_TARGET") else pytest.skip)(reason)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = yield
    is_required = os.environ.get("BRAZE_REQUIRE_GPU", "") not in ("", "0")
    is_of_gpu = item.get_closest_marker("gpu") or "cuda_build" in getattr(item, "fixturenames", ())
    if is_required and is_of_gpu and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if _UNRELATED not in reason:
            report.outcome = "failed"
            report.longrepr = f"BRAZE_REQUIRE_GPU is set, and this test would be skipped: {reason}"
    return report
