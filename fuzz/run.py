"""Runs each fuzzer in turn, then reports the lines of its parser that its corpus reaches. Exits 1 on any find."""

import argparse
import json
import os
import re
import resource
import subprocess
import sys
from pathlib import Path

SOURCES = Path(__file__).resolve().parents[1] / "src/braze"
# Each fuzzer's parser, and its longest input.
FUZZERS = {
    "artifact": (["plan/artifact.cpp", "plan/serialize.cpp", "plan/validate.cpp"], 16_000),
    "npy": (["support/npy.cpp"], 1000),
    "onnx": (["frontends/onnx"], 12_000),
    "safetensors": (["frontends/checkpoint/safetensors.cpp", "frontends/checkpoint/json.cpp"], 2000),
    "timings": (["tuner/timings.cpp", "tuner/measurement.cpp"], 2000),
}
# ASan's own store of freed memory and of stacks would otherwise count against the limit on memory.
SANITIZERS = {"ASAN_OPTIONS": "quarantine_size_mb=64:malloc_context_size=8", "UBSAN_OPTIONS": "print_stacktrace=1"}


def llvm_tool(compiler: str, name: str) -> str:
    return subprocess.check_output([compiler, f"-print-prog-name={name}"], text=True).strip()


def coverage(name: str, build: Path, compiler: str) -> str:
    profile = build / f"{name}.profdata"
    subprocess.run(
        [llvm_tool(compiler, "llvm-profdata"), "merge", build / f"{name}.profraw", "-o", profile], check=True
    )
    export = [llvm_tool(compiler, "llvm-cov"), "export", "-summary-only", f"-instr-profile={profile}"]
    report = subprocess.check_output(
        [*export, f"{build}/fuzz/fuzz_{name}", *(str(SOURCES / path) for path in FUZZERS[name][0])]
    )
    totals = json.loads(report)["data"][0]["totals"]
    return ", ".join(f"{totals[kind]['covered']} of {totals[kind]['count']} {kind}" for kind in ("lines", "branches"))


def fuzz(name: str, build: Path, seconds: int, compiler: str) -> bool:
    log = build / f"{name}.log"
    (finds := build / "finds").mkdir(exist_ok=True)
    command = [
        f"{build}/fuzz/fuzz_{name}",
        f"{build}/corpus/{name}",
        f"-max_total_time={seconds}",
        f"-max_len={FUZZERS[name][1]}",
        f"-artifact_prefix={finds}/{name}-",
        "-timeout=20",
        "-rss_limit_mb=4096",
        "-print_final_stats=1",
    ]
    environment = SANITIZERS | dict(os.environ) | {"LLVM_PROFILE_FILE": f"{build}/{name}.profraw"}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with log.open("w") as output:
        status = subprocess.run(command, stderr=output, env=environment, check=False).returncode
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    minutes = (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) / 60
    if status != 0:
        print(f"{name}: a find after {minutes:.1f} CPU minutes. {log} has the report, and {finds} the input.")
        return False
    inputs = int(re.findall(r"number_of_executed_units: (\d+)", log.read_text(errors="replace"))[-1])
    print(f"{name}: nothing in {minutes:.1f} CPU minutes and {inputs:,} inputs; {coverage(name, build, compiler)}")
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="FUZZER", help=f"of {', '.join(FUZZERS)}; default: all")
    parser.add_argument("--seconds", type=int, default=600, help="for each")
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--compiler", required=True, help="the clang that built them")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(FUZZERS):
        parser.error(f"no fuzzer is named {', '.join(sorted(unknown))}")
    clean = [fuzz(name, arguments.build, arguments.seconds, arguments.compiler) for name in arguments.names or FUZZERS]
    sys.exit(not all(clean))


if __name__ == "__main__":
    main()
