"""The maths of BLO: a user's taste w ~ N(0, I), and their views ~ softmax(embeddings w + popularity).

Every function is for one session; `vmap` it over more. Throughout:

- `views` [T] holds item ids, and may be padded with -1. T counts the real ones.
- `items` is an `Items` of P embeddings Psi [P, K] and popularities rho [P].
- `taste` is a `Taste`, the Gaussian q = N(mu, C) that stands for the posterior of w.
- x_p = Psi_p.mu + rho_p, s_p = Psi_p' C Psi_p, and B = sum_t x_{v_t} - KL(q || N(0, I)).

Source: Sakhi (2023), chapter 6; Sakhi, Bonner, Rohde and Vasile (2020), "BLOB".
"""

from ocbjax.organic._bags import Bags as Bags, bag_sums as bag_sums
from ocbjax.organic._bounds import (
    Negatives,
    bouchard,
    bouchard_normaliser as bouchard_normaliser,
    bound as bound,
    drawn_normaliser as drawn_normaliser,
    elbo,
    log_concave,
    log_concave_normaliser as log_concave_normaliser,
    one_vs_each,
    pairwise_wins as pairwise_wins,
)
from ocbjax.organic._inference import (
    EM_STEPS as EM_STEPS,
    NEWTON_STEPS as NEWTON_STEPS,
    ONLINE_SAMPLE as ONLINE_SAMPLE,
    ONLINE_STEPS as ONLINE_STEPS,
    batch_em,
    em as em,
    laplace as laplace,
    newton,
    next_item_probs,
    online_em,
    sampled_em as sampled_em,
)
from ocbjax.organic._model import Items, Taste, Viewed as Viewed, at_full_precision as at_full_precision

__all__ = [
    "Items",
    "Negatives",
    "Taste",
    "batch_em",
    "bouchard",
    "elbo",
    "log_concave",
    "newton",
    "next_item_probs",
    "one_vs_each",
    "online_em",
]
