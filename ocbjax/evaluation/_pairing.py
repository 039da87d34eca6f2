"""Which estimators a finite-sample bound may take. Each rule guards against a bound that would be false."""

import numpy as np
from numpy.typing import NDArray

from ocbjax.evaluation._evidence import Evidence
from ocbjax.evaluation._predictions import Modelled
from ocbjax.evaluation._weights import LOG_WEIGHT_CAP
from ocbjax.objectives import IPS, ControlVariate, Direct, DoublyRobust
from ocbjax.objectives._estimates import Weighted

_PROBES = np.log(np.geomspace(1e-9, 1, 28))
_FALSE_ALARMS = 1e-3
_ROUNDING = 1e-5


def is_regularised(estimator: Weighted | Direct) -> bool:
    if isinstance(estimator, Direct):
        return False
    return any(option is not None for option in (estimator.clip, estimator.weight, estimator.propensity))


def obstacle(
    estimator: Weighted | Direct, evidence: Evidence, modelled: Modelled | None, weight_limit: float | None
) -> str | None:
    """Why no finite-sample bound holds for this estimator, or None if one does. Call it in float64."""
    if isinstance(estimator, Direct):
        return "the direct method has its model's bias, which no bound can see"
    if isinstance(estimator, IPS):
        return _faulty_regulariser(estimator, evidence) if estimator.weight or estimator.propensity else None
    if isinstance(estimator, DoublyRobust) and not estimator.self_normalised:
        if modelled is None or modelled.cross_fitted:
            return "the reward model was fitted on these logs; pass a reward_model fitted on others"
        if not modelled.within_range:
            return "the reward model predicts outside reward_range; clip its predictions"
    elif not isinstance(estimator, ControlVariate) or isinstance(estimator.baseline, str):
        return "each of its terms depends on all the rows"
    if is_regularised(estimator):
        return "regularised weights bias it in an unknown direction"
    if weight_limit is None:
        return "its terms have no known range; give weight_limit"
    # Under a true limit the weights have mean 1. IPS alone counts any shortfall against the policy.
    most = weight_limit - evidence.lower_bound(np.maximum(weight_limit - evidence.w, 0), _FALSE_ALARMS)
    if most < 1 - _ROUNDING:
        return (
            f"the weights average {evidence.w.mean():.3g} instead of 1, so some of the target's actions "
            "exceed weight_limit or were never explored"
        )
    return None


def _faulty_regulariser(estimator: IPS, evidence: Evidence) -> str | None:
    """A function cannot be proved sound, so it is tried on these rows and on a grid, apart and together."""

    def weights(pairs: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(estimator._weights(pairs[0], pairs[1], LOG_WEIGHT_CAP))

    rows = np.stack([evidence.log_prob, evidence.log_propensity])
    grid = np.stack(np.meshgrid(_PROBES, _PROBES)).reshape(2, -1)
    both = np.hstack([rows, grid])
    together = weights(both)
    true = np.exp(np.minimum(both[0] - both[1], LOG_WEIGHT_CAP))
    if not np.all((together >= 0) & (together <= true * (1 + 1e-9))):
        return "its regulariser can raise a weight above the true one, or make it negative"
    if not np.allclose(together, np.hstack([weights(rows), weights(grid)]), rtol=1e-9, atol=0):
        return "its regulariser makes a row's weight depend on the other rows"
    return None
