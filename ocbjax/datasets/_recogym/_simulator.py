"""The simulator's public face: events to learn from, and A/B tests."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray
from scipy import special

from ocbjax import _checks
from ocbjax.datasets._recogym._rounds import AdPolicy, run
from ocbjax.datasets._recogym._world import World, catalogue, click_prob
from ocbjax.events import Events
from ocbjax.sessions import Sessions


def session_popularity(histories: Sessions, *, explore: float = 0.3) -> NDArray[np.float64]:
    """The probabilities [n, n_items] with which a logger advertises what each user has viewed.

    An item with n_a of the user's n views gets (1 - explore) n_a / n, and the unseen items share
    `explore` equally. If all items are seen, or none, the other part gets everything.

    >>> session_popularity(Sessions([[0, 0, 0, 1]], n_items=4), explore=0.2).round(2).tolist()
    [[0.6, 0.2, 0.1, 0.1]]
    """
    _checks.fraction("explore", explore, closed=True)
    counts = histories.counts().astype(np.float64)
    views, unseen = counts.sum(axis=1, keepdims=True), (counts == 0).sum(axis=1, keepdims=True)
    share = np.select([views == 0, unseen == 0], [1, 0], explore)
    return np.where(counts > 0, (1 - share) * counts / np.maximum(views, 1), share / np.maximum(unseen, 1))


@dataclasses.dataclass(frozen=True)
class ABTest:
    """The result of `RecoGym.ab_test`.

    Attributes:
        click_rate: all clicks over all ads.
        lower, upper: a normal interval around it, with users as the independent units. It is asymptotic.
        expected_click_rate: the mean click probability of those ads, which is less noisy.
        ads: how many were shown.
    """

    click_rate: float
    lower: float
    upper: float
    expected_click_rate: float
    ads: int


class RecoGym:
    """Users who alternate between viewing items and seeing ads, as in RecoGym (Rohde et al. 2018).

    Items have embeddings G ~ N(0, 1) and popularities m ~ N(0, 3^2), and a user a taste w ~ N(0, I).
    A view is drawn from softmax(G w + m); an ad is clicked as `click_probs` says. Users start with
    views. After a view comes an ad with probability 0.25; after an ad, a view with probability 0.05,
    or for certain if it was clicked. Otherwise a user leaves with probability 0.01.

    Args:
        n_items, dim: the shape of G.
        flips: how many pairs of similar items swap the behaviour of their ads, so that views mislead.
        drift: the deviation of the noise added to w whenever a view is drawn as the next event.
        drift_always: add it after every event.
        seed: fixes the catalogue, which is the original simulator's for that seed.

    >>> world = RecoGym(n_items=5)
    >>> world.simulate(20).logs().n_actions
    5
    """

    def __init__(
        self,
        n_items: int = 10,
        *,
        dim: int = 5,
        flips: int = 0,
        drift: float = 0.1,
        drift_always: bool = False,
        seed: int = 0,
    ) -> None:
        self.n_items, self.dim = _checks.count("n_items", n_items, minimum=2), _checks.count("dim", dim)
        if _checks.count("flips", flips, minimum=0) > n_items // 2:
            raise ValueError(f"flips counts pairs, so it must be at most {n_items // 2}, got {flips}")
        _checks.non_negative("drift", drift)
        items = catalogue(n_items, dim, flips, _checks.seed(seed))
        self._world = World(*items, float(drift), bool(drift_always))

    def view_probs(self, taste: ArrayLike) -> Array:
        """The probabilities [..., n_items] of the next view, for true tastes [..., dim]."""
        return jax.nn.softmax(self._world.viewed.scores(jnp.asarray(taste)))

    def click_probs(self, taste: ArrayLike) -> Array:
        """The click probability [..., n_items] of each ad: sig(5 sig(2 sig(0.3 x) - 2) - 6).

        Here x = G_s.w + m_s, for the item s that the ad behaves as. It lies between 0.45% and 2.93%.
        """
        return click_prob(self._world.advertised.scores(jnp.asarray(taste)))

    def simulate(
        self, n_users: int, *, organic_users: int = 0, policy: AdPolicy = session_popularity, seed: int = 0
    ) -> Events:
        """The views and ads of new users, with propensities. `.logs()` makes them ordinary `Logs`.

        Args:
            n_users: users who see ads: about 24 views and 77 ads each.
            organic_users: further users, who leave before their first ad: about 4 views each.
            policy: maps `Sessions`, the views so far of some users, to probabilities [n, n_items], or
                to item ids [n] or [n, 1]. It may be any Python function. It is asked once for a run
                of ads, and ids count as certain: a random policy must give probabilities.
            seed: fixes the users and their luck.
        """
        n_users = _checks.count("n_users", n_users, minimum=0)
        organic_users = _checks.count("organic_users", organic_users, minimum=int(n_users == 0))
        record = run(self._world, policy, n_users, organic_users, _checks.seed(seed))
        return Events(
            user=record.user,
            item=record.item,
            time=np.arange(len(record.item)),
            is_ad=record.is_ad,
            click=record.click,
            propensity=record.propensity,
            n_items=self.n_items,
        )

    def ab_test(self, policy: AdPolicy, n_users: int = 4000, *, delta: float = 0.05, seed: int = 1) -> ABTest:
        """The click rate of `policy` on new users, with an interval of level 1 - `delta`.

        `policy` is as in `simulate`. One seed gives the same users in both, so test on another than
        you learned from, as the defaults do.
        """
        n_users = _checks.count("n_users", n_users, minimum=2)
        _checks.fraction("delta", delta)
        record = run(self._world, policy, n_users, 0, _checks.seed(seed))
        ads, clicks = (np.bincount(record.user, column) for column in (record.is_ad, record.click))
        if not ads.any():
            raise ValueError(f"all {n_users} users left before seeing an ad: test on more")
        rate = clicks.sum() / ads.sum()
        error = np.std(clicks - rate * ads, ddof=1) * n_users**0.5 / ads.sum()
        margin = special.ndtri(1 - delta / 2) * error
        lower, upper = np.clip([rate - margin, rate + margin], 0, 1).tolist()
        return ABTest(
            float(rate), lower, upper, float(record.click_prob[record.is_ad].mean()), int(ads.sum())
        )

    def __repr__(self) -> str:
        return f"RecoGym(n_items={self.n_items}, dim={self.dim})"
