"""Histories in; item embeddings and a recommender out."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from ocbjax import _checks, retrieval
from ocbjax.learners.sessions._steps import BATCH_SIZE, WINDOW, Histories, State, run
from ocbjax.policies import SessionRecommender, unit
from ocbjax.sessions import Sessions
from ocbjax.training import progress_bar

_RIVALS = 2048
_FIRST_SCALE = 8.0
_HELD_OUT = 0.05
_FEWEST_HELD_OUT = 20  # fewer cannot tell the scale
_STEPS_AT_ONCE = 250
_PLANNING_QUERIES = 1024


@dataclasses.dataclass(frozen=True, eq=False)
class LearnedFromSessions:
    """The result of `learn_from_sessions`.

    Attributes:
        policy: serves through `recommend(sessions, k)`, and holds the items' `embeddings`.
        scale: s, by which the policy's scores become the logits of the fitted softmax.
        losses: [steps], of each step's minibatch.
    """

    policy: SessionRecommender
    scale: float
    losses: NDArray[np.float32] = dataclasses.field(repr=False)


def learn_from_sessions(
    sessions: Sessions,
    *,
    dim: int = 64,
    steps: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> LearnedFromSessions:
    """Train item embeddings so that some of a session's items predict its others.

    Item j has a unit vector v_j and a bias b_j, and p(j | shown) is proportional to
    exp(s (u . v_j + b_j)), where u is the sum of the shown items' vectors, scaled to length 1.
    A step takes up to 64 items from each of 128 sessions, shows a random half, and predicts the rest
    against 2,048 sampled rivals. Adagrad updates only those items' rows, so a step's work does not
    grow with the catalogue. For the first 60% of the steps, 5% of the sessions are held out to fit s.

    Order and repeats within a session are ignored, and so are sessions with fewer than two items.
    An item that no other session has is ranked last.
    Source: the task of Sakhi (2023), chapter 7, with a softmax sampled under the log Q correction.

    Args:
        sessions: one history for each user.
        dim: the width of the embeddings: dim - 1 numbers for v, and one for b.
        steps: by default 25 passes over the interactions, but from 1,000 to 50,000 steps.
        seed: fixes the starting vectors, the draws and the index.
        progress: as in `train`.
    """
    if not isinstance(sessions, Sessions):
        raise ValueError(
            f"sessions must be a Sessions, got a {type(sessions).__name__}: pass "
            "Sessions(histories, n_items=...), or task.train.sessions(hidden=True)"
        )
    dim, rng = _checks.count("dim", dim, minimum=3), np.random.default_rng(_checks.seed(seed))
    sessions = sessions._distinct()
    sessions = sessions[rng.permutation(np.flatnonzero(sessions.lengths >= 2))]
    if not len(sessions):
        raise ValueError("no session has two different items, so there is nothing to learn from")
    slots = int(BATCH_SIZE * np.minimum(sessions.lengths, WINDOW).mean())
    passes = np.clip(25 * sessions.lengths.sum() // slots, 1000, 50_000)
    steps = _checks.count("steps", passes if steps is None else steps)

    counts = np.bincount(sessions._pairs()[1], minlength=sessions.n_items)
    histories, state = _histories(sessions, counts, rng), _start(counts, dim, rng)
    key, rivals, losses = jax.random.key(rng.integers(2**31)), min(_RIVALS, len(histories.pool)), []
    with progress_bar(steps, progress) as report:
        for first in range(0, steps, _STEPS_AT_ONCE):
            numbers = first + np.arange(min(steps, _STEPS_AT_ONCE))
            state, values = run(state, histories, key, numbers, steps, slots=slots, rivals=rivals)
            losses += values.tolist()[: steps - first]
            report(len(losses), losses[-1])

    embeddings = _embeddings(state, counts > 0)
    unindexed = SessionRecommender(embeddings, retrieval.ExactIndex(embeddings))
    queries = unindexed.queries(sessions[:_PLANNING_QUERIES])
    index = retrieval.build(embeddings, queries=queries, max_k=512, seed=seed, host=False)
    policy = SessionRecommender(embeddings, index)
    return LearnedFromSessions(policy, float(state.scale), np.array(losses, np.float32))


def _histories(sessions: Sessions, counts: NDArray[np.intp], rng: np.random.Generator) -> Histories:
    (row, items), lengths = sessions._pairs(), sessions.lengths
    held_out = min(max(int(_HELD_OUT * len(sessions)), _FEWEST_HELD_OUT), len(sessions) // 2)
    copies = np.ceil(counts**0.75).astype(np.intp)
    parts = (
        items[np.argsort(row + rng.random(len(row)) / 2, kind="stable")],
        lengths.cumsum() - lengths,
        lengths,
        held_out if held_out >= _FEWEST_HELD_OUT else 0,
        np.repeat(np.arange(len(counts), dtype=np.int32), copies),
        np.log(np.maximum(copies, 1) / copies.sum()).astype(np.float32),
    )
    return Histories(*map(jnp.asarray, parts))


def _start(counts: NDArray[np.intp], dim: int, rng: np.random.Generator) -> State:
    """Random vectors of about unit length, and biases that go part of the way to popularity."""
    table = rng.standard_normal((len(counts), dim), np.float32)
    table /= (dim - 1) ** 0.5
    table[:, -1] = 0.6 * np.log1p(counts)
    return State(jnp.asarray(table), jnp.zeros((len(counts), 2), jnp.float32), jnp.float32(_FIRST_SCALE))


@jax.jit
def _embeddings(state: State, trained: NDArray[np.bool_]) -> jax.Array:
    """Unit vectors, and biases centred so that the rows' norms are alike. Untrained items rank last."""
    bias = (state.table[:, -1] - state.table[:, -1].mean(where=trained)) / state.scale
    bias = jnp.where(trained, bias, bias.min(where=trained, initial=0) - 1)
    return jnp.column_stack([unit(state.table[:, :-1]) * trained[:, None], bias])
