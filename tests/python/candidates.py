"""Artifacts in which each candidate wins in turn, made by rigging the tuner's exported timings."""

import json
import os
from pathlib import Path

import onnx

import braze


class Candidates:
    """Times a model's candidates on the GPU, with timings of its own in `folder`. `options` are `braze compile`'s."""

    def __init__(self, braze_cli, folder, model, options):
        self._cli, self._folder, self._options = braze_cli, folder, options
        onnx.save(model, folder / "model.onnx")
        _share_binaries(folder / "cache")
        self.buckets = self._compile().inspect()["buckets"]
        self._braze("cache", "export", "timings.json")

    def winning_in_turn(self):
        """Yields models, built with the GPU hidden. One that the tuner found wrong has its turn too, to show where."""
        timings = json.loads((self._folder / "timings.json").read_text())
        all_records = [_records(entry) for entry in timings["races"]]
        for turn in range(max(map(len, all_records), default=1)):
            for records in all_records:
                for place, record in enumerate(records):
                    record["microseconds"] = 1 if place == turn % len(records) else 1000
            (self._folder / "rigged.json").write_text(json.dumps(timings))
            self._braze("cache", "import", "rigged.json")
            yield self._compile(CUDA_VISIBLE_DEVICES="")

    def _compile(self, **variables):
        options = ["--tune", "full", "--require-tuned", *self._options]
        self._braze("compile", "model.onnx", "-o", "model.braze", *options, **variables)
        return braze.load(self._folder / "model.braze")

    def _braze(self, *arguments, **variables):
        environment = os.environ | variables | {"BRAZE_CACHE_DIR": str(self._folder / "cache")}
        result = self._cli(*arguments, cwd=self._folder, env=environment)
        assert result.returncode == 0, result.stderr


def _share_binaries(cache):
    """Building takes most of the time, and only the timings are rigged."""
    binaries = Path(os.environ["BRAZE_CACHE_DIR"], "binaries").absolute()
    binaries.mkdir(parents=True, exist_ok=True)
    cache.mkdir()
    (cache / "binaries").symlink_to(binaries)


def _records(entry):
    records = entry["candidates"]
    # The plain kernel is often too slow to be shortlisted. It is the reference, so the entry's key is its own.
    records.setdefault(entry["work"], {"name": "the reference", "tools": ""})
    for record in records.values():
        if record.get("dropped", "").startswith("is wrong"):
            del record["dropped"]
    return [record for record in records.values() if "dropped" not in record]
