"""`braze profile` and `Model.profile`: the table, the JSON, the trace, and the page in a real browser."""

import itertools
import json
import os
import re
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
from onnx import TensorProto, helper

import braze
from require_gpu import skip_on_any_machine
from small_models import LAYERS, VOCABULARY, WIDTH, encoder, encoder_inputs, make_model, pointwise

BATCH, SEQ = 4, 256
DIMS = ("--dim", f"batch={BATCH}", "--dim", f"seq={SEQ}")


@pytest.fixture(scope="module")
def artifact(tmp_path_factory, target):
    path = tmp_path_factory.mktemp("profile") / "encoder.braze"
    braze.compile(encoder(), target=target, tune="off").save(path)
    return path


class Reports:
    """One profile, in each form that a command can give at once."""

    def __init__(self, braze_cli, artifact, *flags):
        trace, self.page = artifact.with_name("trace.json"), artifact.with_name("page.html")
        result = braze_cli("profile", artifact, *flags, "--json", "--trace", trace, "--html", self.page, check=True)
        self.json = json.loads(result.stdout)
        self.slices = [event for event in json.loads(trace.read_bytes())["traceEvents"] if event["ph"] == "X"]


@pytest.fixture(scope="module")
def reports(braze_cli, artifact):
    return Reports(braze_cli, artifact, *DIMS)


@pytest.fixture
def browse(tmp_path):
    """Opens a page, runs `script` in it as a user's hands would act, and returns what that returns."""
    chromium = shutil.which("chromium") or skip_on_any_machine("needs Chromium: apt install chromium")

    def browse(page, script):
        probe = f"""<script>
            const all = (selector) => [...document.querySelectorAll(selector)];
            const result = JSON.stringify((() => {{ {script} }})());
            document.body.replaceChildren("RESULT:" + encodeURIComponent(result));
            </script></body>"""
        copy = tmp_path / "probed.html"
        copy.write_text(page.read_text(encoding="utf-8").replace("</body>", probe), encoding="utf-8")
        # Its sandbox refuses root, which is what CI runs as.
        flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--no-first-run"]
        flags += ["--enable-logging=stderr", "--window-size=1280,900", f"--user-data-dir={tmp_path / 'chromium'}"]
        shown = subprocess.run(
            [chromium, *flags, "--dump-dom", copy.as_uri()], capture_output=True, text=True, timeout=120, check=True
        )
        assert ":CONSOLE" not in shown.stderr, "the page raised an error, or tried to load something"
        return json.loads(unquote(re.search("RESULT:([^<]*)", shown.stdout)[1]))

    return browse


def assert_adds_up(report):
    launches = report["launches"]
    assert sum(launch["share"] for launch in launches) == pytest.approx(1)
    assert sum(kind["share"] for kind in report["kinds"]) == pytest.approx(1)
    for total, part in [("launches_us", "duration_us"), ("gaps_us", "gap_us"), ("overlap_us", "overlap_us")]:
        assert report[total] == pytest.approx(sum(launch[part] for launch in launches))
    assert report["total_us"] == pytest.approx(report["launches_us"] + report["gaps_us"] - report["overlap_us"])
    assert report["total_us"] == pytest.approx(launches[-1]["start_us"] + launches[-1]["duration_us"])


def test_each_launch_has_its_time_nodes_and_rates(reports, artifact, target):
    report = reports.json
    assert_adds_up(report)
    assert report["dims"] == {"batch": BATCH, "seq": SEQ}
    assert report["method"] in (["clock"] if target == "cpu" else ["cupti", "events"])

    def identities(launches):
        return [(launch["name"], launch["backend"], launch["nodes"]) for launch in launches]

    buckets = braze.load(artifact).inspect()["buckets"]
    assert identities(report["launches"]) in [identities(bucket["launches"]) for bucket in buckets]
    product = next(launch for launch in report["launches"] if "matmul1" in launch["nodes"])
    unit = "tensor f32" if target == "sm_90" and product["backend"] == "native" else "f32"
    assert (product["flops"], product["unit"]) == (2 * BATCH * SEQ * WIDTH * WIDTH, unit)
    assert product["flops_per_second"] == pytest.approx(product["flops"] / product["time_us"] * 1e6)
    limits = report["limits"]
    assert product["of_flops_limit"] == pytest.approx(product["flops_per_second"] / limits["flops_per_second"][unit])
    assert product["of_bandwidth_limit"] == pytest.approx(product["bytes_per_second"] / limits["bytes_per_second"])
    kind = report["kinds"][product["kind"]]
    assert kind["where"] == "matmul*"
    assert len(kind["launches"]) >= LAYERS - 1  # the last writes an output, whose shape may be spelt otherwise


def test_the_time_goes_to_the_launch_that_spends_it(target):
    nodes = [
        helper.make_node("Sin", ["small"], ["a"], "before"),
        helper.make_node("MatMul", ["large", "large"], ["b"], "slow"),
        helper.make_node("Cos", ["empty"], ["c"], "idle"),
        helper.make_node("ReduceMax", ["small"], ["d"], "after"),
    ]
    inputs = {"small": np.ones(8), "large": np.ones((1024, 1024)), "empty": np.ones(0)}
    shapes = {"small": [8], "large": [1024, 1024], "empty": ["n"]}
    source = make_model(
        nodes,
        [(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()],
        [(name, TensorProto.FLOAT, None) for name in "abcd"],
    )
    report = braze.compile(source, target=target, tune="off", fusion="vertical").profile(inputs)
    by_node = {node: launch for launch in report["launches"] for node in launch["nodes"]}
    assert by_node["slow"]["share"] > 0.7
    assert (by_node["idle"]["ran"], by_node["idle"]["time_us"], by_node["idle"]["bytes_per_second"]) == (False, 0, None)
    assert 1 / 3 < report["total_us"] / report["unprofiled_us"] < 3  # other tests may share the cores


def test_the_table_has_the_kinds_and_then_each_launch(braze_cli, artifact, reports):
    summary, kinds, launches = braze_cli("profile", artifact, *DIMS, check=True).stdout.split("\n\n")
    for part in (f"batch={BATCH}, seq={SEQ}", "gaps", "overlap", "unprofiled", reports.json["limits"]["source"]):
        assert part in summary
    assert len(kinds.splitlines()) == 1 + len(reports.json["kinds"])
    for line, launch in zip(launches.splitlines()[1:], reports.json["launches"], strict=True):
        assert all(part in line for part in (launch["name"], launch["backend"], *launch["nodes"][:1]))


def test_the_traces_slices_never_cross_on_a_track(reports):
    tracks = defaultdict(list)
    for event in reports.slices:
        tracks[event["tid"]].append(event)
    for events in tracks.values():
        for first, second in itertools.pairwise(events):
            assert round(1000 * first["ts"]) + round(1000 * first["dur"]) <= round(1000 * second["ts"])
    assert [event["args"] for event in tracks[1]] == reports.json["launches"]
    assert sum(event["dur"] for event in tracks[1] + tracks[2]) == pytest.approx(reports.json["total_us"], abs=0.01)


def test_the_page_draws_and_answers(reports, browse):
    page = browse(
        reports.page,
        """
        const drawn = {
          bars: all("#timeline .launch").length, circles: all("#roofline circle").length,
          roofs: all("#roofline .roof").length, rows: all("#launches tbody tr").length,
          broken: /NaN|undefined|Infinity/.test(all("header, section").map((part) => part.outerHTML).join()),
        };
        all("#launches tbody tr")[0].click();
        document.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowRight" }));
        const details = all("#details")[0].textContent;
        all("#launches th")[4].click();
        const slowest = Number(all("#launches td")[0].textContent);
        const width = () => all("#overview .window")[0].getBBox().width;
        const before = width();
        all("#timeline")[0].dispatchEvent(new WheelEvent("wheel", { deltaY: -100, clientX: 300 }));
        all("#filter")[0].value = "POOL";
        all("#filter")[0].dispatchEvent(new Event("input"));
        const filtered = all("#launches tbody tr:not([hidden])").length;
        return { drawn, details, slowest, zoomed: width() < before, filtered };
        """,
    )
    launches, kinds = reports.json["launches"], reports.json["kinds"]
    circles = sum(kind["flops"] > 0 and kind["share"] >= 0.002 for kind in kinds)
    assert page["drawn"] == {
        "bars": len(launches),
        "circles": circles,
        "roofs": 2,
        "rows": len(launches),
        "broken": False,
    }
    assert "launch 1" in page["details"]
    assert all(node in page["details"] for node in launches[1]["nodes"])
    assert page["slowest"] == max(launches, key=lambda launch: launch["time_us"])["index"]
    assert page["zoomed"]
    assert page["filtered"] == sum("pool" in launch["nodes"] for launch in launches) > 0


# Each name, as JSON holds it, and as people are shown it.
NAMES = [
    (b'</script><b>"x', '</script><b>"x', '</script><b>"x'),
    (
        b"<!--<script>\n\x1b[2J\xff\xc3 &amp; \xc3\xa9",
        "<!--<script>\n\x1b[2J\\xff\\xc3 &amp; é",
        r"<!--<script>\n\x1b[2J\xff\xc3 &amp; é",
    ),
]


@pytest.fixture(scope="module", params=NAMES, ids=["markup", "bytes"])
def named(request, braze_cli, tmp_path_factory):
    """An artifact of one node with an awkward name, its reports, and the two forms of the name."""
    name, held, shown = request.param
    source = tmp_path_factory.mktemp("named") / "model.onnx"
    blank = "#" * len(name)  # protobuf's Python side takes only UTF-8
    model = pointwise("Tanh", TensorProto.FLOAT, [4096], node_name=blank)
    source.write_bytes(model.SerializeToString().replace(blank.encode(), name))
    path = source.with_suffix(".braze")
    braze.compile(source, target="cpu", tune="off").save(path)
    return path, Reports(braze_cli, path), held, shown


def test_any_name_is_text_in_the_table_and_the_trace(braze_cli, named):
    path, reports, held, shown = named
    assert reports.json["launches"][0]["nodes"] == reports.slices[0]["args"]["nodes"] == [held]
    lines = braze_cli("profile", path, check=True, encoding="utf-8").stdout.splitlines()
    assert sum(line.endswith("  " + shown) for line in lines) == 2


def test_any_name_is_text_in_the_page(browse, named):
    _, reports, _, shown = named
    script = 'return [all(".names").map((cell) => cell.textContent), all("b").length, all("script").length];'
    assert browse(reports.page, script) == [[shown] * 3, 0, 3]


def test_python_writes_the_files_and_names_what_is_wrong(artifact, tmp_path):
    model, inputs = braze.load(artifact), encoder_inputs(2, 5)
    report = model.profile(inputs, trace=tmp_path / "t.json", html=tmp_path / "p.html")
    assert json.loads((tmp_path / "t.json").read_bytes())["otherData"]["total_us"] == report["total_us"]
    assert (tmp_path / "p.html").read_bytes().startswith(b"<!doctype html>")
    with pytest.raises(braze.Error, match="unknown method 'nsys'"):
        model.profile(inputs, method="nsys")
    with pytest.raises(braze.Error, match="out of range"):
        model.profile({**inputs, "ids": inputs["ids"] + VOCABULARY})
    with pytest.raises(braze.Error, match="launches nothing"):
        model.profile(encoder_inputs(0, 5))
    with pytest.raises(braze.Error, match="absent"):
        model.profile(inputs, html=tmp_path / "absent" / "p.html")


def test_a_gpus_method_is_refused_on_the_cpu(braze_cli, named):
    result = braze_cli("profile", named[0], "--method", "events")
    assert (result.returncode, result.stdout) == (1, "")
    assert "this model is for the CPU" in result.stderr


def test_an_nvtx_tool_sees_the_run_and_its_launches(braze_cli, cuda_build, named, tmp_path):
    headers = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "include"
    if not (headers / "nvtx3").is_dir():
        pytest.skip(f"needs NVTX's headers in {headers}")
    tool, source = tmp_path / "tool.so", Path(__file__).with_name("nvtx_tool.cpp")
    subprocess.run([os.environ.get("CXX", "g++"), "-shared", "-fPIC", "-I", headers, source, "-o", tool], check=True)
    np.save(tmp_path / "x.npy", np.ones(4096, np.float32))
    flags = ("--input", f"x={tmp_path / 'x.npy'}", "--output-dir", tmp_path)
    result = braze_cli("run", named[0], *flags, check=True, env={**os.environ, "NVTX_INJECTION64_PATH": str(tool)})
    assert "(run(tanh))" in result.stderr


# The rest need a GPU.


@pytest.fixture(scope="module")
def stack(gpu, tmp_path_factory):
    """An artifact whose launches are as long as BERT-large's: 24 layers of a matmul and a norm, on 3072 x 1024 f16."""
    nodes = []
    for i in range(24):
        nodes.append(helper.make_node("MatMul", [f"x{i}", "w"], [f"p{i}"], f"matmul{i}"))
        nodes.append(helper.make_node("LayerNormalization", [f"p{i}", "gain"], [f"x{i + 1}"], f"norm{i}"))
    weight = np.random.default_rng(0).standard_normal((1024, 1024)) / 32
    ports = ([(name, TensorProto.FLOAT16, [3072, 1024])] for name in ("x0", "x24"))
    source = make_model(nodes, *ports, {"w": weight.astype(np.float16), "gain": np.ones(1024, np.float16)})
    path = tmp_path_factory.mktemp("stack") / "stack.braze"
    braze.compile(source, target=gpu, tune="off").save(path)
    return path


def stack_inputs():
    return {"x0": np.random.default_rng(0).uniform(-1, 1, (3072, 1024)).astype(np.float16)}


@pytest.mark.alone
def test_cupti_comes_within_5_percent_of_bench(braze_cli, stack):
    report = json.loads(braze_cli("profile", stack, "--json", check=True).stdout)
    refusals = ("can't be loaded", "lacks its headers", "holds it", "it answered")
    if report["method"] == "events" and any(refusal in report["notes"][0] for refusal in refusals):
        pytest.skip(report["notes"][0])
    assert report["method"] == "cupti", report["notes"]
    assert_adds_up(report)
    assert all(launch["kernels"] for launch in report["launches"])
    bench = json.loads(braze_cli("bench", stack, "--json", check=True).stdout)
    assert report["total_us"] == pytest.approx(bench["median_us"], rel=0.05)
    product = next(launch for launch in report["launches"] if "matmul3" in launch["nodes"])
    assert product["unit"] == "tensor"
    assert 0.05 < product["of_flops_limit"] < 1


@pytest.mark.alone
def test_events_say_what_they_add(braze_cli, stack):
    report = json.loads(braze_cli("profile", stack, "--method", "events", "--json", check=True).stdout)
    assert_adds_up(report)
    assert (report["method"], report["overlap_us"]) == ("events", 0)
    assert "they add" in report["notes"][0]
    assert 0.95 < report["total_us"] / report["unprofiled_us"] < 2


@pytest.mark.parametrize("method", ["auto", "events"])
@pytest.mark.alone
def test_no_launch_is_charged_for_work_queued_before(torch, stack, method):
    model, inputs = braze.load(stack), stack_inputs()
    quiet = model.profile(inputs, method=method)
    ended = torch.cuda.Event()
    # Longer than a whole profile, on a stream that nothing makes the model wait for.
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(4_000_000_000)
        ended.record()
    assert not ended.query()
    busy = model.profile(inputs, method=method)
    assert ended.query()
    assert busy["total_us"] < 1.2 * quiet["total_us"]
    for before, after in zip(quiet["launches"], busy["launches"], strict=True):
        assert after["time_us"] < 1.5 * before["time_us"] + 3


def test_inputs_may_be_on_the_gpu_and_not_yet_written(torch, gpu):
    model = braze.compile(encoder(), target=gpu, tune="off")
    inputs = {name: torch.from_numpy(array).cuda() for name, array in encoder_inputs(2, 5).items()}
    inputs["ids"] += VOCABULARY
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        torch.cuda._sleep(100_000_000)
        inputs["ids"] -= VOCABULARY
        assert model.profile(inputs)["dims"] == {"batch": 2, "seq": 5}


# Last, since PyTorch's profiler may hold CUPTI for the rest of the process.
@pytest.mark.alone
def test_pytorchs_profiler_keeps_its_records(torch, stack):
    model = braze.load(stack)
    model.profile(stack_inputs())
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as theirs:
        report = model.profile(stack_inputs())
        torch.ones(8, device="cuda").sin_()
        torch.cuda.synchronize()
    assert report["method"] == "events"
    assert report["notes"][0].startswith("CUPTI was not used")
    assert any("sin" in event.name for event in theirs.events())
