import dataclasses
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import PlainIndex

import ocbjax as ocb

RNG = np.random.default_rng(0)
TABLE = RNG.normal(size=(300, 5)).astype(np.float32)
POLICY = ocb.policies.SessionRecommender(jnp.asarray(TABLE), ocb.retrieval.ExactIndex.build(TABLE))
HISTORIES = [[7, 7, 3], list(range(298)), [], *(RNG.integers(300, size=n).tolist() for n in range(1, 40))]


def by_loops(history, k):
    total = TABLE[sorted(set(history)), :-1].sum(axis=0)
    query = np.append(total / (np.linalg.norm(total) or 1), 1)
    ranked = [item for item in np.argsort(-TABLE @ query) if item not in history]
    return query, (ranked + [-1] * k)[:k]


def test_histories_of_any_length_get_their_best_unseen_items():
    queries, slates = zip(*(by_loops(history, 4) for history in HISTORIES), strict=True)
    np.testing.assert_allclose(POLICY.queries(HISTORIES), queries, atol=1e-5)
    np.testing.assert_array_equal(POLICY.recommend(ocb.Sessions(HISTORIES, n_items=300), 4), slates)
    assert POLICY.recommend([], 4).shape == (0, 4)


def test_a_long_history_widens_no_other_search():
    asked = []

    class Recording(PlainIndex):
        def search(self, queries, k):
            asked.append((len(queries), k))
            return super().search(queries, k)

    policy = dataclasses.replace(POLICY, index=Recording(jnp.asarray(TABLE)))
    slates = policy.recommend([[1]] * 1100 + [range(200)], 4)
    assert asked == [(1024, 4 + 16), (1, 4 + 256)]
    assert slates.tolist() == [by_loops([1], 4)[1]] * 1100 + [by_loops(range(200), 4)[1]]


def test_it_is_an_argument_of_jit_and_scores_at_full_precision_on_a_tpu():
    serve = jax.jit(lambda policy: policy.recommend([[5, 6]], 4))
    assert serve(POLICY).tolist() == [by_loops([5, 6], 4)[1]]
    program = jax.export.export(serve, platforms=["tpu"])(POLICY).mlir_module()
    assert {"HIGHEST" in product for product in re.findall("stablehlo.dot_general.*", program)} == {True}


@pytest.mark.parametrize(
    ("sessions", "k", "cause"),
    [
        (ocb.Sessions([[1]], n_items=5), 1, "n_items=5, but the model has 300"),
        ([[1], [300]], 1, "session 1 must be a whole number from -1 to 299"),
        ([1, 2], 1, "session 0 must be"),
        ([[1]], 0, "k must be"),
    ],
)
def test_bad_input_names_its_cause(sessions, k, cause):
    with pytest.raises(ValueError, match=cause):
        POLICY.recommend(sessions, k)
