"""Builds of the last commit, made and used outside the checkout. `make test-package` runs these tests; CI doesn't."""

import os

import onnx
import pytest

from outside import ROOT, TinyModel, run


@pytest.fixture(scope="session")
def work(tmp_path_factory):
    """The folder of all builds. Each is in `build` under its sources, so ccache compiles a file once for them all."""
    folder = tmp_path_factory.mktemp("package")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("BRAZE_", "PYTHONPATH", "MYPYPATH"))]:
            patch.delenv(name)
        path = [entry for entry in os.get_exec_path() if not os.path.exists(os.path.join(entry, "braze-worker"))]
        patch.setenv("PATH", os.pathsep.join(path))
        patch.setenv("CCACHE_BASEDIR", str(folder))
        patch.setenv("CCACHE_NOHASHDIR", "1")
        patch.setenv("TMPDIR", str(folder))  # where pip clones
        yield folder


@pytest.fixture(scope="session")
def clone(work):
    def make(name):
        run("git", "clone", "--quiet", ROOT, work / name)
        return work / name

    return make


@pytest.fixture(autouse=True)
def _empty_folder_and_cache(work, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BRAZE_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def tiny(tmp_path):
    model = TinyModel()
    onnx.save(model.proto(), tmp_path / "tiny.onnx")
    model.save_input(tmp_path / "x.npy")
    return model
