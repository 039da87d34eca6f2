"""The penalty against KL(policy || logger) summed over whole actions, on logs of exact frequencies."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import special

import ocbjax as ocb
from ocbjax import objectives as obj

SCORES, ODDS, KEY = np.array([0.3, -1.0, 1.2, 0.1]), np.array([2.0, 1.0, 1.0, 2.0]), jax.random.key(0)
PENALTY = obj.KLPenalty(lambda *_: (0.0, {}), strength=2.0)


def every_row(values):
    return lambda context: jnp.tile(jnp.asarray(values)[None], (len(context), 1))


def drawn_in_turn(odds, items):
    left = odds.sum() - np.cumsum(np.r_[0, odds[list(items[:-1])]])
    return odds[list(items)] / left


def world(kind, mask):
    """Every action; a function from odds to the probabilities of its choices; and the logs' options."""
    if kind == "labels":
        actions = [each for each in itertools.product((0, 1), repeat=4) if (each <= mask).all()]
        on = mask * ODDS / (1 + ODDS)
        return actions, lambda odds, each: np.where(each, odds, 1) / (1 + odds), on, {}
    size = 1 if kind == "single" else 2
    options = {"n_actions": 4} if kind == "single" else {"space": ocb.spaces.Slates(4, 2)}
    actions = list(itertools.permutations(np.flatnonzero(mask), size))
    return actions, drawn_in_turn, mask * ODDS / (mask @ ODDS), options


@pytest.mark.parametrize("tables", [False, True])
@pytest.mark.parametrize("mask", [np.ones(4, bool), np.array([True, True, True, False])])
@pytest.mark.parametrize("kind", ["single", "labels", "slates"])
def test_its_mean_is_the_divergence(kind, mask, tables):
    actions, choices, logging_probs, options = world(kind, mask)
    logger = np.array([choices(mask * ODDS, each) for each in actions])
    rows = np.repeat(np.arange(len(actions)), np.round(180 * logger.prod(axis=1)).astype(int))
    assert len(rows) == 180
    logs = ocb.Logs(
        action=np.array(actions)[rows].squeeze(),
        reward=np.zeros(180),
        propensity=logger[rows] if kind == "slates" else logger.prod(axis=1)[rows],
        logging_probs=np.tile(logging_probs, (180, 1)) if tables else None,
        eligible=None if mask.all() else np.tile(mask, (180, 1)),
        **options,
    )

    def divergence(scores):
        policy = [choices(mask * np.exp(scores), each).prod() for each in actions]
        return special.rel_entr(policy, logger.prod(axis=1)).sum()

    both = jax.value_and_grad(lambda scores: PENALTY(every_row(scores), logs.batch(), KEY), has_aux=True)
    (loss, metrics), gradient = jax.jit(both)(SCORES)
    assert (loss, metrics["kl"]) == pytest.approx((2 * divergence(SCORES), divergence(SCORES)), abs=1e-5)
    slopes = [(divergence(SCORES + step) - divergence(SCORES - step)) / 1e-5 for step in 1e-5 * np.eye(4)]
    np.testing.assert_allclose(gradient, slopes, atol=1e-4)


@pytest.mark.parametrize("tables", [None, [[0.5, 0.25, 0.25]] * 4])
def test_an_empty_slot_adds_nothing(tables):
    logs = ocb.Logs(
        action=[[0, -1], [0, -1], [1, -1], [2, -1]],
        reward=np.zeros(4),
        propensity=[[0.5, 1], [0.5, 1], [0.25, 1], [0.25, 1]],
        logging_probs=tables,
        space=ocb.spaces.Slates(3, 2),
    )
    expected = special.rel_entr(special.softmax(SCORES[:3]), [0.5, 0.25, 0.25]).sum()
    assert PENALTY(every_row(SCORES[:3]), logs.batch(), KEY)[1]["kl"] == pytest.approx(expected, abs=1e-5)


def test_on_the_direct_method_it_tilts_the_logger_and_leaves_out_what_that_never_plays():
    logger, predicted = np.array([0.5, 0.3, 0.2, 0]), np.array([0.1, 0.5, 0.9, 1.0])
    logs = ocb.Logs(action=[0], reward=[0], propensity=[0.5], logging_probs=[logger], n_actions=4)
    objective, fixed = obj.KLPenalty(obj.Direct(), strength=0.5), obj.Fixed(reward_model=every_row(predicted))
    options = {"key": KEY, "fixed": fixed, "optimizer": optax.lbfgs(), "batch_size": None, "steps": 60}
    scores = ocb.train(objective, ocb.models.Linear(0, 4), logs.batch(), **options).params.bias[...]
    best = logger * np.exp(predicted / 0.5)
    np.testing.assert_allclose(special.softmax(scores), best / best.sum(), atol=1e-3)
