"""ONNX Runtime as the oracle, and the measure of how far a result is from it."""

import numpy as np
import onnx
import onnxruntime


def relative_error(got, want):
    """The L2 norm of the difference over that of `want`. A NaN makes it NaN, which passes no bound."""
    got, want = np.asarray(got).astype(np.float64), np.asarray(want).astype(np.float64)
    assert got.shape == want.shape, f"the shape is {got.shape}, not {want.shape}"
    difference, size = np.linalg.norm((got - want).ravel()), np.linalg.norm(want.ravel())
    return float(difference / size if size else difference)


class Oracle:
    """A model (a path or an onnx.ModelProto) loaded once, to be called with many feeds."""

    def __init__(self, model):
        options = onnxruntime.SessionOptions()
        # Its fusions may change what a fully masked row gives; the graph as written is the truth.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 3
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
        self._session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])

    def __call__(self, feed):
        names = [output.name for output in self._session.get_outputs()]
        return dict(zip(names, self._session.run(None, feed), strict=True))


def run_onnxruntime(model, feed):
    """The outputs by name, in the model's order, as `braze.Model.run` gives them."""
    return Oracle(model)(feed)
