"""The check that includes point one way, on small trees made here."""

import pytest

from check_layers import LayerError, read_layers, violations

LAYERS = """
braze_layer(base)
braze_layer(left USES base)
braze_layer(right USES base)
# braze_layer(retired USES base)
braze_layer(top
  USES left right)
"""


@pytest.fixture
def check(tmp_path):
    """The violations of a tree that has a header in each folder, and one file more."""

    def run(name, text):
        (tmp_path / "CMakeLists.txt").write_text(LAYERS)
        files = {f"{layer}/api.h": "" for layer in ("base", "left", "right", "top", "cli", "python")}
        for relative, content in (files | {name: text}).items():
            path = tmp_path / "src/braze" / relative
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content)
        return list(violations(tmp_path))

    return run


@pytest.mark.parametrize(("layer", "used"), [("left", "left"), ("left", "base"), ("top", "base"), ("cli", "top")])
def test_an_include_may_point_down(check, layer, used):
    assert check(f"{layer}/a.cpp", f'#include <vector>\n#include "braze/{used}/api.h"\n') == []


@pytest.mark.parametrize(("layer", "used"), [("base", "left"), ("left", "right"), ("top", "cli"), ("python", "cli")])
def test_an_include_may_not_point_up_or_sideways(check, layer, used):
    (message,) = check(f"{layer}/a.cpp", f'#include <vector>\n#include "braze/{used}/api.h"\n')
    assert message.startswith(f"src/braze/{layer}/a.cpp:2: {layer} may not include {used}, only ")


@pytest.mark.parametrize(
    "line", ["#include <braze/top/api.h>", '#include "../../top/api.h"', ' # include"braze/top/api.h"']
)
def test_every_spelling_is_seen_even_in_a_kernel(check, line):
    assert check("base/kernels/a.cuh", line) == ["src/braze/base/kernels/a.cuh:1: base may not include top, only base"]


def test_a_comment_is_no_include(check):
    assert check("base/a.cpp", '// #include "braze/top/api.h"') == []


def test_a_folder_must_be_declared(check):
    (message,) = check("retired/a.cpp", "")
    assert "src/braze/retired/a.cpp: is in no layer" in message


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("braze_layer(a USES b)\nbraze_layer(b USES a)", "a uses b, which is not declared before it"),
        ("braze_layer(a)\nbraze_layer(b USES a)\nbraze_layer(a USES b)", "a is declared twice"),
    ],
)
def test_declarations_cannot_form_a_cycle(text, message):
    with pytest.raises(LayerError, match=message):
        read_layers(text)
