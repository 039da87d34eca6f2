"""A score of -inf masks an action. Values and gradients must be those of a score that is merely very low."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ocbjax as ocb
from ocbjax import distributions, gradients, objectives, policies

KEY = jax.random.key(0)
CONTEXT = np.random.default_rng(0).normal(size=(4, 4)).astype(np.float32)
ACTION = np.array([0, 1, 2, 3])  # of which 1 and 3 are masked
LABELS = np.array([[1, 0, 0, 0], [0, 0, 1, 0], [1, 1, 0, 0], [1, 0, 1, 0]])
SLATES = jnp.array([[0, 2], [2, 0]])


class Shifted(NamedTuple):
    bias: jax.Array

    def __call__(self, context):
        return context + self.bias[None]

    def deviation(self, context):
        return jnp.ones((len(context), 1))


def batch(action=ACTION, **options):
    options = {"propensity": [0.5] * 4, "n_actions": 4} | options
    return ocb.Logs(context=CONTEXT, action=action, reward=[1, 0, 0.5, 0], **options).batch()


def loss(objective, rows=batch):
    def of_bias(bias):
        start = Shifted(jax.lax.stop_gradient(bias) + jnp.array([0.1, 0, -0.2, 0]))
        fixed = objectives.Fixed(reward_model=lambda x: jax.nn.sigmoid(x), logger=start, anchor=start)
        return objective(Shifted(bias), rows(), KEY, fixed)[0]

    return of_bias


def shortlist(bias):
    class Index:
        def search(self, queries, k):
            scores, ids = jax.lax.top_k(queries + bias[None], k)
            return ids, scores

    return policies.Shortlist(policies.TwoTower(lambda x: x, Index()), n_actions=4, size=3)


def unmasked(**options):
    return lambda: batch(np.array([0, 2, 2, 0]), **options)


POLICIES = {
    "Softmax": lambda bias: policies.Softmax(Shifted(bias)),
    "exploring Softmax": lambda bias: policies.Softmax(Shifted(bias), explore=0.1),
    "Greedy": lambda bias: policies.Greedy(Shifted(bias)),
    "LIG": lambda bias: policies.LIG(Shifted(bias)),
    "MixedLogit": lambda bias: policies.MixedLogit(Shifted(bias)),
    "Shortlist": shortlist,
}
OBJECTIVES = [
    objectives.IPS(),
    objectives.SNIPS(),
    objectives.ControlVariate(baseline="optimal"),
    objectives.DoublyRobust(),
    objectives.Direct(),
    objectives.CRM(),
    objectives.KLCRM(temperature=1.0),
    objectives.AdaptiveKLCRM(),
    objectives.DRO(),
    objectives.ConvexSurrogate(),
    objectives.ConvexSurrogate(baseline="mean"),
    objectives.WeightedLikelihood(),
    objectives.RewardRegression(),
    objectives.EntropyBonus(objectives.IPS(), strength=0.1),
    objectives.NearLogger(objectives.IPS(), strength=0.1),
]
CASES = {
    **{f"{name}.probs": lambda b, make=make: make(b).probs(CONTEXT) for name, make in POLICIES.items()},
    **{
        f"{name}.log_prob": lambda b, make=make: jnp.exp(make(b).log_prob(CONTEXT, ACTION))
        for name, make in POLICIES.items()
    },
    "Factorised.probs": lambda b: policies.Factorised(Shifted(b)).probs(CONTEXT),
    "Factorised.log_prob": lambda b: jnp.exp(policies.Factorised(Shifted(b)).log_prob(CONTEXT, LABELS)),
    "lig_probs": distributions.lig_probs,
    "lig_probs with scales": lambda b: distributions.lig_probs(b, scale=jnp.array([1.0, 2, 1, 1]), nodes=128),
    "lig_log_prob": lambda b: jnp.exp(distributions.lig_log_prob(Shifted(b)(CONTEXT), ACTION)),
    "mixed_logit_probs": lambda b: distributions.mixed_logit_probs(b, scale=1.0),
    "one slot": lambda b: jnp.exp(distributions.plackett_luce_log_prob(b, ACTION[:, None])),
    "two slots": lambda b: jnp.exp(distributions.plackett_luce_log_prob(b, [[0, 2], [2, 1], [3, 1]])),
    "covariance": lambda b: gradients.covariance(b, jnp.arange(4.0)),
    "log_covariance": lambda b: gradients.log_covariance(b, jnp.arange(4.0)),
    "score_function": lambda b: gradients.score_function(b, SLATES, jnp.array([1.0, 0])),
    "pl_rank": lambda b: gradients.pl_rank(b, SLATES, jnp.arange(4.0), position_weights=jnp.array([1, 0.5])),
    **{repr(objective): loss(objective) for objective in OBJECTIVES},
    "Imitation": loss(objectives.Imitation(), unmasked()),
    "Imitation of a table": loss(objectives.Imitation(), unmasked(logging_probs=[[0.5, 0, 0.5, 0]] * 4)),
    "entropy of labels": loss(OBJECTIVES[-2], lambda: batch(LABELS)),
    "regression on labels": loss(objectives.RewardRegression(), lambda: batch(LABELS)),
}


@pytest.mark.parametrize("name", CASES)
def test_a_masked_action_acts_as_a_very_low_score(name):
    @jax.jit
    @jax.value_and_grad
    def total(bias):
        values = jnp.ravel(CASES[name](bias))
        return values @ jnp.arange(1.0, len(values) + 1)  # unequal, since probabilities sum to 1

    masked, low = (total(jnp.array([0.5, score, -0.25, score])) for score in (-jnp.inf, -200.0))
    for got, expected in zip(masked, low, strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5, equal_nan=False)


@pytest.mark.parametrize("options", [{}, {"logging_probs": [[0.25] * 4] * 4}])
def test_imitating_a_logger_that_plays_a_masked_action_costs_infinity(options):
    rows = batch(propensity=[0.25] * 4, **options)
    assert objectives.Imitation()(Shifted(jnp.array([0, -jnp.inf, 0, 0])), rows, KEY)[0] == np.inf
