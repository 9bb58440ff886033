"""Float64 results, each element with a bound on how far a kernel that stores a coarser type may be from it."""

import ml_dtypes
import numpy as np

# By Hoeffding's inequality, terms of random sign add up to more than this many times their L2 norm once in 2e10 sums.
DEVIATIONS = 7
# Of a sum in f32, for each term. Tensor cores truncate, so it is twice the unit roundoff.
ACCUMULATION = 2.0**-23


def unit_roundoff(dtype):
    return float(ml_dtypes.finfo(dtype).eps) / 2


class Bounded:
    """Any step may end a launch, so each one's bound allows for a rounding to `dtype`. Arrays are exact operands."""

    def __init__(self, value, error, dtype):
        self.value, self.dtype = value, dtype
        underflow = float(ml_dtypes.finfo(dtype).smallest_subnormal)
        self.error = error + unit_roundoff(dtype) * (np.abs(value) + error) + underflow

    @classmethod
    def product(cls, x, weight, dtype, roundings):
        """x @ weight.T, where x has random signs, and a term's factors may be rounded to `dtype` that many times."""
        of_factors = DEVIATIONS * roundings * unit_roundoff(dtype) * np.sqrt(x**2 @ weight.T**2)
        of_sum = x.shape[-1] * ACCUMULATION * (np.abs(x) @ np.abs(weight.T))
        return cls(x @ weight.T, of_factors + of_sum, dtype)

    def __add__(self, addend):
        return Bounded(self.value + addend, self.error, self.dtype)

    def __mul__(self, other):
        value, error = (other.value, other.error) if isinstance(other, Bounded) else (other, 0)
        spread = self.error * np.abs(value) + error * np.abs(self.value) + self.error * error
        return Bounded(self.value * value, spread, self.dtype)

    def activated(self, function):
        """For ReLU, GELU and SiLU. None is steeper than 1.13, and each may be off by an f32's last few bits."""
        return Bounded(function(self.value), 1.13 * self.error + 2.0**-21 * np.abs(self.value), self.dtype)

    def cast(self, dtype):
        return Bounded(self.value, self.error, dtype)

    def flaw_in(self, got):
        """Where the matrix `got` is out of bounds, in words, or None."""
        rows, columns = np.nonzero(~(np.abs(got - self.value) <= self.error))
        if len(rows) == 0:
            return None
        first = int(rows[0]), int(columns[0])
        return (
            f"{len(rows)} of {got.size} elements are wrong, {np.isnan(got).sum()} of them NaN, in rows {_runs(rows)} "
            f"and columns {_runs(columns)}: {first} is {got[first]:.5g}, not {self.value[first]:.5g} "
            f"within {self.error[first]:.2g}"
        )


def _runs(indices, most=6):
    """Such as "0-7, 16, 24-31"."""
    distinct = np.unique(indices)
    runs = np.split(distinct, np.flatnonzero(np.diff(distinct) > 1) + 1)
    words = [f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs[:most]]
    return ", ".join(words + ["..."] * (len(runs) > most))
