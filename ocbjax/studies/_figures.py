"""Summaries of many runs, with their standard errors. Source: Morris, White and Crowther (2019)."""

import dataclasses
import math
from typing import Self

import numpy as np


class Figure(float):
    """A float with a `standard_error`."""

    standard_error: float

    def __new__(cls, value: float, standard_error: float = math.nan) -> Self:
        figure = super().__new__(cls, value)
        figure.standard_error = float(standard_error)
        return figure


def mean_of(runs: np.ndarray) -> Figure:
    return Figure(runs.mean(), runs.std(ddof=1) / math.sqrt(len(runs)))


def _share(happened: np.ndarray, ends: np.ndarray) -> Figure:
    """It is unknown if any of the `ends` of the intervals is."""
    share = math.nan if np.isnan(ends).any() else happened.mean()
    return Figure(share, math.sqrt(share * (1 - share) / len(happened)))


@dataclasses.dataclass(frozen=True, eq=False)
class OfEstimator:
    bias: Figure
    variance: Figure
    mse: Figure
    coverage: Figure
    width: Figure
    truth: float
    estimates: np.ndarray = dataclasses.field(repr=False)

    @classmethod
    def of(cls, truth: float, estimates: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> Self:
        errors, runs, width = estimates - truth, len(estimates), upper - lower
        variance, fourth = errors.var(ddof=1), np.mean((errors - errors.mean()) ** 4)
        spread = Figure(variance, math.sqrt(max(fourth - variance**2 * (runs - 3) / (runs - 1), 0) / runs))
        coverage = _share((lower <= truth) & (truth <= upper), width)
        return cls(mean_of(errors), spread, mean_of(errors**2), coverage, mean_of(width), truth, estimates)

    @property
    def _compared(self) -> np.ndarray:
        return (self.estimates - self.truth) ** 2


@dataclasses.dataclass(frozen=True, eq=False)
class OfLearner:
    value: Figure
    certified: Figure
    coverage: Figure
    deployed: Figure
    values: np.ndarray = dataclasses.field(repr=False)

    @classmethod
    def of(cls, values: np.ndarray, bounds: np.ndarray, deploy: np.ndarray) -> Self:
        return cls(
            mean_of(values), mean_of(bounds), _share(bounds <= values, bounds), _share(deploy, bounds), values
        )

    @property
    def _compared(self) -> np.ndarray:
        return self.values
