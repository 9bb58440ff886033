"""Seeded random graphs of views, reductions, scans, concats, gathers and matmuls that share their inputs."""

import itertools
import math
import random

import numpy as np

from onnx_sketch import INT64_MIN, Sketch


class _Grower:
    """Values are (name, shape). A shape has at most the one symbol "n"."""

    def __init__(self, seed):
        self.random, self.numbers, self.sketch = random.Random(seed), np.random.default_rng(seed), Sketch()
        shapes = [("n", 8), ("n", 4, 8), (8, 8), (2, "n", 6)]
        self.values = [(self.sketch.input(f"x{i}", list(shape)), shape) for i, shape in enumerate(shapes)]

    def weight(self, *shape):
        return self.numbers.standard_normal(shape, np.float32)

    def partner(self, fits):
        return self.random.choice([value for value in self.values if fits(value[1])])

    def unary(self, name, shape):
        return self.sketch.step(self.random.choice(["Tanh", "Neg", "Sigmoid", "Abs", "Softmax"]), name), shape

    def binary(self, name, shape):
        def broadcasts(other):
            return len(other) <= len(shape) and all(a in (1, b) for a, b in zip(other[::-1], shape[::-1], strict=False))

        return self.sketch.step(self.random.choice(["Add", "Mul", "Max"]), name, self.partner(broadcasts)[0]), shape

    def transpose(self, name, shape):
        order = self.random.sample(range(len(shape)), len(shape))
        return self.sketch.step("Transpose", name, perm=order), tuple(shape[axis] for axis in order)

    def reshape(self, name, shape):
        count = math.prod(extent for extent in shape if extent != "n")
        first = self.random.choice([factor for factor in range(1, count + 1) if count % factor == 0])
        target = [first, count // first]
        if "n" in shape:
            target.insert(self.random.randrange(3), "n")
        return self.sketch.step("Reshape", name, [-1 if extent == "n" else extent for extent in target]), tuple(target)

    def reduce(self, name, shape):
        axis = self.random.randrange(len(shape))
        kind = self.random.choice(["ReduceMean", "ReduceMax", "ReduceL2"])
        return self.sketch.step(kind, name, [axis]), (*shape[:axis], 1, *shape[axis + 1 :])

    def scan(self, name, shape):
        sums = self.sketch.step("CumSum", name, self.random.randrange(len(shape)), reverse=self.random.randrange(2))
        return self.sketch.step("Mul", sums, 0.25), shape

    def fan_out(self, name, shape):
        """A split, whose other parts are left for later steps or as outputs."""
        axis = self.random.choice([axis for axis, extent in enumerate(shape) if extent != "n"])
        cuts = sorted(self.random.sample(range(1, shape[axis]), min(shape[axis] - 1, self.random.randint(1, 4))))
        if not cuts:
            return self.unary(name, shape)
        sizes = [end - start for start, end in itertools.pairwise([0, *cuts, shape[axis]])]
        parts = self.sketch.step("Split", name, sizes, axis=axis, results=len(sizes))
        self.values += [
            (part, (*shape[:axis], size, *shape[axis + 1 :])) for part, size in zip(parts, sizes, strict=True)
        ]
        return self.values.pop()

    def reverse(self, name, shape):
        return self.sketch.step("Slice", name, [-1], [INT64_MIN], [self.random.randrange(len(shape))], [-1]), shape

    def along_fixed_axis(self, name, shape):
        axis = self.random.choice([axis for axis, extent in enumerate(shape) if extent != "n"])
        before, extent, after = shape[:axis], shape[axis], shape[axis + 1 :]
        kind = self.random.randrange(3)
        if kind == 0:
            start = self.random.randrange(extent)
            return self.sketch.step("Slice", name, [start], [extent], [axis], [2]), (
                *before,
                (extent - start + 1) // 2,
                *after,
            )
        if kind == 1:
            return self.sketch.step("Gather", name, self.numbers.integers(-extent, extent, 4), axis=axis), (
                *before,
                4,
                *after,
            )
        other, other_shape = self.partner(
            lambda s: len(s) == len(shape) and s[axis] != "n" and (s[:axis], s[axis + 1 :]) == (before, after)
        )
        return self.sketch.step("Concat", name, other, axis=axis), (*before, extent + other_shape[axis], *after)

    def matmul(self, name, shape):
        if shape[-1] == "n" or (self.random.random() < 0.3 and shape[-2] != "n"):
            order = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
            product = self.sketch.step("MatMul", name, self.sketch.step("Transpose", name, perm=order))
            return self.sketch.step("Mul", product, 0.1), (*shape[:-1], shape[-2])
        return self.sketch.step("MatMul", name, self.weight(shape[-1], 8) / np.float32(4)), (*shape[:-1], 8)


def random_graph(seed, steps=16):
    grower = _Grower(seed)
    kinds = [grower.unary, *[grower.binary] * 3, grower.transpose, grower.reshape, grower.reduce, grower.reverse]
    kinds += [*[grower.along_fixed_axis] * 2, grower.matmul, grower.scan, grower.fan_out]
    for _ in range(steps):
        # Mostly one of the latest, so that chains grow long.
        pool = grower.values[-3:] if grower.random.random() < 0.7 else grower.values
        grower.values.append(grower.random.choice(kinds)(*grower.random.choice(pool)))
    used = {name for node in grower.sketch.graph.node for name in node.input}
    grower.sketch.output(*(name for name, _ in grower.values[4:] if name not in used or grower.random.random() < 0.1))
    return grower.sketch
