"""Every kind of action, held to the same promises by enumerating its actions."""

import dataclasses
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import ocbjax as ocb
from ocbjax.policies import InSpace
from ocbjax.spaces import ActionSpace, Labels, OneOf, Slates


@dataclasses.dataclass(frozen=True)
class Pairs(ActionSpace):
    """A user's own kind: two different items, in order."""

    items: int

    n_actions = property(lambda self: self.items * (self.items - 1))
    n_scores = property(lambda self: self.items)
    shape = property(lambda self: (2, self.items))

    def checked(self, action):
        action = np.asarray(action)
        valid = ((action >= 0) & (action < self.items)).all(axis=1) & (action[:, 0] != action[:, 1])
        if not valid.all():
            raise ValueError(f"row {valid.argmin()} is not two different items")
        return action.astype(np.int32)

    def choices(self, scores, action):
        taken = jax.nn.one_hot(action[:, 0], self.items, dtype=bool)
        return jnp.stack([scores, jnp.where(taken, -jnp.inf, scores)], axis=1)


SPACES = [OneOf(4), Labels(3), Pairs(4), Slates(4, 3)]

pytestmark = pytest.mark.parametrize("space", SPACES, ids=repr)
KEY = jax.random.key(0)


def is_valid(space, action):
    try:
        space.checked([action])
    except ValueError:
        return False
    return True


def all_actions(space):
    cells = itertools.product(
        range(0 if space.slots else -1, space.shape[-1] + 1), repeat=math.prod(space.shape[:-1])
    )
    return np.array([a for cell in cells if is_valid(space, a := np.reshape(cell, space.shape[:-1]))])


def scores_for(space, rows):
    return jnp.tile(jnp.array([[0.3, -1.0, 1.2, 0.0]])[:, : space.n_scores], (rows, 1))


def law(space, **policy):
    actions = all_actions(space)
    return np.exp(space.log_prob(scores_for(space, len(actions)), jnp.asarray(actions), **policy))


def shares(space, draws):
    return np.array(
        [(draws == action[None]).reshape(len(draws), -1).all(axis=1).mean() for action in all_actions(space)]
    )


def test_it_counts_its_valid_actions_and_names_an_invalid_row(space):
    actions = all_actions(space)
    assert len(actions) == space.n_actions
    with pytest.raises(ValueError, match="row 1"):
        ocb.Logs(action=[actions[0], actions[0] - 9], reward=[0, 0], propensity=[0.5, 0.5], space=space)


@pytest.mark.parametrize("policy", [{}, {"explore": 0.3}, {"greedy": True, "explore": 0.3}], ids=str)
def test_draws_follow_the_probabilities(space, policy):
    assert law(space, **policy).sum() == pytest.approx(1, abs=1e-5)
    draws = jax.jit(lambda scores: space.sample(KEY, scores, **policy))(scores_for(space, 20_000))
    np.testing.assert_allclose(shares(space, np.asarray(draws)), law(space, **policy), atol=0.015)


def test_the_best_action_is_the_likeliest_and_full_exploration_is_uniform(space):
    best = shares(space, np.asarray(space.best(scores_for(space, 1))))
    assert best[law(space).argmax()] == 1
    np.testing.assert_array_equal(law(space, greedy=True), best)
    np.testing.assert_allclose(law(space, explore=1.0), 1 / space.n_actions, rtol=1e-5)


def test_an_ineligible_score_plays_no_part(space):
    eligible = (jnp.arange(space.n_scores) != 2)[None]
    allowed = law(space, eligible=eligible) > 0
    assert 0 < allowed.sum() < space.n_actions
    np.testing.assert_allclose(law(space, eligible=eligible, explore=1.0), allowed / allowed.sum(), rtol=1e-5)
    draws = space.sample(KEY, scores_for(space, 500), eligible=eligible, explore=0.5)
    assert shares(space, np.asarray(draws))[allowed].sum() == pytest.approx(1)
    action = jnp.asarray(all_actions(space)[allowed][:1])
    slope = jax.grad(lambda scores: space.log_prob(scores, action, eligible=eligible, explore=0.1)[0])(
        scores_for(space, 1)
    )
    assert np.isfinite(slope).all()
    assert slope[0, 2] == 0


def test_a_table_stands_for_a_policy_only_if_the_choices_are_independent(space):
    policy, actions = InSpace(lambda x: x, space=space), all_actions(space)
    scores = scores_for(space, len(actions))
    if not space.independent:
        with pytest.raises(ValueError, match="no table holds"):
            policy.probs(scores)
        return
    table = space._table_of(policy.probs(scores))
    chosen = np.take_along_axis(np.asarray(table), actions[..., None], -1).reshape(len(actions), -1)
    np.testing.assert_allclose(chosen.prod(axis=1), law(space), rtol=1e-5)
    np.testing.assert_allclose(
        space.log_prob(space._scores_of(jnp.log(table)), actions), np.log(law(space)), rtol=1e-5
    )


def test_logs_of_it_are_learned_from_evaluated_and_certified(space):
    rng, actions = np.random.default_rng(0), all_actions(space)
    taste = rng.normal(size=(2, space.n_scores))

    def rates(context):
        """Of every action: high where it agrees with the best one."""
        best = np.asarray(space.best(jnp.asarray(context @ taste)))
        agreement = (best[:, None] == actions[None]).reshape(len(context), len(actions), -1).mean(axis=2)
        return special.expit(6 * agreement - 4)

    def true_value(policy, context):
        each = [policy.log_prob(context, np.repeat(action[None], len(context), axis=0)) for action in actions]
        return np.sum(np.exp(each).T * rates(context), axis=1).mean()

    def logs(rows):
        context, played = rng.normal(size=(rows, 2)), rng.integers(len(actions), size=rows)
        reward, uniform = (
            rng.random(rows) < rates(context)[np.arange(rows), played],
            np.tile([1 / 4, 1 / 3, 1 / 2], (rows, 1)) if space.slots else np.full(rows, 1 / len(actions)),
        )
        return ocb.Logs(
            context=context, action=actions[played], reward=reward, propensity=uniform, space=space
        )

    result = ocb.learn(logs(6000), method=ocb.Holdout(model="linear"), delta=0.001)
    true = true_value(result.policy, rng.normal(size=(4000, 2)))
    assert result.certificate.deploy
    assert true > max(0.6, result.certificate.value)
    report = ocb.evaluate(logs(6000), result.policy)
    assert report.lower < true < report.upper
    with pytest.raises(ValueError, match="does not fit"):
        ocb.certify(InSpace(lambda x: x, space=Pairs(2)), logs(10))
