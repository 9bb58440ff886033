"""Files as people save them give the clean file's result. Timings and tokenizers are with their own tests."""

import json

import numpy as np
import onnx
import pytest

import braze
from checkpoints import save_float
from onnx_sketch import Sketch
from small_models import assert_encodes, encoder, encoder_inputs


@pytest.fixture(scope="module")
def folder(tmp_path_factory, braze_cli):
    folder = tmp_path_factory.mktemp("ordinary") / "Mes modèles 世界 (it's $1)"
    folder.mkdir()
    model = folder / "MON MODÈLE.ONNX"
    onnx.save(encoder(), model, format="protobuf", save_as_external_data=True, location="les données.DATA")
    with pytest.MonkeyPatch.context() as patch:
        # The host's compiler then gets such paths too.
        patch.setenv("BRAZE_CACHE_DIR", str(folder / "le cache"))
        patch.setenv("TMPDIR", str(folder))
        braze_cli("compile", model, "-o", folder / "É.BRAZE", "--target", "cpu", "--dump", folder / "é é", check=True)
    return folder


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("types", [("<i8", "<f4"), (">i8", ">f4"), ("<i4", "<f4"), (">i4", ">f8")], ids=str)
def test_arrays_in_any_form_at_any_path(braze_cli, folder, version, order, types):
    inputs, flags = encoder_inputs(3, 5), []
    for (name, array), dtype in zip(inputs.items(), types, strict=True):
        with (path := folder / f"l'entrée {name}.NPY").open("wb") as file:
            np.lib.format.write_array(file, array.astype(dtype, order=order), version)
        flags += ["--input", f"{name}={path}"]
    out = folder / f"sortie {version} {order} {types}"
    braze_cli("run", folder / "É.BRAZE", *flags, "--output-dir", out, check=True)
    assert_encodes(inputs, {name: np.load(out / f"{name}.npy") for name in ("hidden", "pooled")})
    braze_cli("compare", folder / "MON MODÈLE.ONNX", folder / "É.BRAZE", *flags, check=True)


def test_python_takes_such_paths_and_arrays(folder):
    braze.load(folder / "É.BRAZE").save(folder / "une copie.Braze")
    inputs = encoder_inputs(3, 5)
    given = {"ids": inputs["ids"].astype(">i4", order="F"), "scale": inputs["scale"].astype(">f4")}
    assert_encodes(inputs, braze.load(folder / "une copie.Braze").run(given))


def test_a_checkpoint_whose_json_went_through_a_windows_editor(braze_cli, tmp_path):
    saved = save_float(tmp_path / "mon modèle", shards=2, num_hidden_layers=1)
    (saved.folder / "generation_config.json").write_text('{"eos_token_id": [5, 7]}')
    paths = list(saved.folder.glob("*.json"))
    assert len(paths) == 3
    for path in paths:
        path.write_text(json.dumps(json.loads(path.read_text()), indent=2), encoding="utf-8-sig", newline="\r\n")
    model, ids = braze.compile(saved.folder, target="cpu"), saved.prompt(6)
    np.testing.assert_allclose(model.logits(ids), saved.logits(ids), atol=1e-4)
    assert model.inspect()["language_model"]["stop_ids"] == [5, 7]

    model.save(tmp_path / "lm.braze")
    assert "is close to the f32 model" in braze_cli("compare", saved.folder, tmp_path / "lm.braze").stdout
    (saved.folder / "model.safetensors.index.json").unlink()
    for path in list(saved.folder.glob("*.safetensors")):
        path.rename(path.with_suffix(".SAFETENSORS"))
    assert ".SAFETENSORS'" in braze_cli("check", saved.folder).stderr
    (saved.folder / "config.json").write_text("{}", encoding="utf-16")
    assert "UTF-16" in braze_cli("check", saved.folder).stderr


def test_python_floats_take_the_type_of_the_input():
    m = Sketch()
    y = m.show("Neg", m.input("x", ["n"], np.float16))
    model = m.compile()
    assert model.run({"x": [0.1, 2, np.inf]})[y].tolist() == np.float16([-0.1, -2, -np.inf]).tolist()
    with pytest.raises(braze.Error, match="100000.0, which is too large"):
        model.run({"x": [1e5]})
    with pytest.raises(braze.Error, match="doesn't convert exactly"):
        model.run({"x": np.float64([0.1])})
