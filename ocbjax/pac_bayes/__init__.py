"""PAC-Bayes lower bounds on a policy's value. Each holds for all posteriors at once, with probability
1 - `delta`, so the posterior may be trained on the rows that certify it.

Common arguments:
    target_prob: [n], the posterior policy's probability pi of each logged action.
    propensity: [n], the logger's; p = max(propensity, tau).
    reward: [n], in [0, 1].
    kl: the divergence of the posterior from a prior that never saw these rows.
    n: the whole sample's size, when given a minibatch: minus the result is then a loss, not a bound.
        For groups of equal size, the number of groups.

Everything but the posterior must be fixed without the rows. Results are not clamped to [0, 1].
An impossible argument gives NaN: a `delta` outside (0, 1), a `kl` below -0.001 (above that it counts as
0), an `n` below 1, or a `tau`, `baseline`, probability, reward or action outside the bound's range.
"""

from ocbjax.pac_bayes._bernstein import bernstein
from ocbjax.pac_bayes._clipped import catoni, mcallester
from ocbjax.pac_bayes._kl import gaussian_kl, lowest_rate as lowest_rate
from ocbjax.pac_bayes._smoothed import log_smoothing, moments

__all__ = ["bernstein", "catoni", "gaussian_kl", "log_smoothing", "mcallester", "moments"]
