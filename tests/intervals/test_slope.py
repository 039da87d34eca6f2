"""SLOPE's choice among ordered estimates."""

import jax
import numpy as np
import pytest
from support import reference_cases

from ocbjax import intervals


@pytest.mark.parametrize("case", reference_cases("slope", "slope"), ids=lambda case: case["scenario"])
def test_the_reference_cases_in_float32(case):
    inputs = {name: np.float32(values) for name, values in case["inputs"].items()}
    assert intervals.slope(**inputs) == case["expected"]


def test_it_maps_over_runs_and_stops_before_a_nan():
    estimates = np.array([[0.5, 0.5, 0.5], [0.5, 0.5, np.nan], [0.5, 0.9, 0.5]])
    assert jax.jit(jax.vmap(intervals.slope))(estimates, np.full((3, 3), 0.1)).tolist() == [2, 1, 0]
    with pytest.raises(AssertionError):
        intervals.slope(estimates[0], np.ones(1))
