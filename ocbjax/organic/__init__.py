"""The maths of BLO: a user's taste w ~ N(0, I), and their views ~ softmax(embeddings w + popularity).

Every function is for one session; `vmap` it over more. Throughout:

- `views` [T] holds item ids, and may be padded with -1. T counts the real ones.
- `items` is an `Items` of P embeddings Psi [P, K] and popularities rho [P].
- `taste` is a `Taste`, the Gaussian q = N(mu, C) that stands for the posterior of w.
- x_p = Psi_p.mu + rho_p, s_p = Psi_p' C Psi_p, and B = sum_t x_{v_t} - KL(q || N(0, I)).

Source: Sakhi (2023), chapter 6; Sakhi, Bonner, Rohde and Vasile (2020), "BLOB".
"""

from ocbjax.organic._bounds import Negatives, bouchard, elbo, log_concave, one_vs_each
from ocbjax.organic._inference import batch_em, newton, next_item_probs, online_em
from ocbjax.organic._model import Items, Taste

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
