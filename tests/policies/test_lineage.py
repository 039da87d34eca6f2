"""A policy's copies remember the rows that trained it, and no others."""

import copy
import dataclasses
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import bandit_logs

import ocbjax as ocb
from ocbjax import policies
from ocbjax._provenance import Fingerprint
from ocbjax.models._scorers import QueryTower

MONDAY, TUESDAY, FRESH = (bandit_logs(300, seed) for seed in range(3))
CERTIFICATE = ocb.Certificate(value=0.5, improvement=0.1, delta=0.05, bound="b", rows=9, logger_value=0.3)


def shortlist():
    recommender = policies.TwoTower(QueryTower(np.eye(4, 3)), ocb.retrieval.ExactIndex.build(np.eye(3)))
    return policies.Shortlist(recommender, n_actions=3, size=2)


KINDS = {
    "Softmax": lambda: policies.Softmax(ocb.models.Linear(3, 3)),
    "Greedy": lambda: policies.Greedy(ocb.models.Linear(3, 3)),
    "Factorised": lambda: policies.Factorised(ocb.models.Linear(3, 3)),
    "GreedyFactorised": lambda: policies.GreedyFactorised(ocb.models.Linear(3, 3)),
    "InSpace": lambda: policies.InSpace(ocb.models.Linear(3, 3), space=ocb.spaces.OneOf(3)),
    "LIG": lambda: policies.LIG(ocb.models.Gaussian(np.eye(3))),
    "MixedLogit": lambda: policies.MixedLogit(ocb.models.Gaussian(np.eye(3))),
    "Shortlist": shortlist,
}


def learned(kind, logs):
    return KINDS[kind]()._certified(CERTIFICATE, trained_on=Fingerprint.of(logs))


def from_parts(policy):
    if isinstance(policy, policies.Shortlist):
        index = ocb.retrieval.ExactIndex.build(2 * np.eye(3))
        return policies.Shortlist(policies.TwoTower(policy.recommender.tower, index), n_actions=3)
    return policies.Softmax(policy.model, encoder=policy.encoder)


def halved(tree):
    return jax.tree.map(lambda leaf: leaf / 2, tree)


def with_part_halved(policy):
    name = "recommender" if isinstance(policy, policies.Shortlist) else "model"
    return dataclasses.replace(policy, **{name: halved(getattr(policy, name))})


def mean(*several):
    return jax.tree.map(lambda *leaves: sum(leaves) / len(leaves), *several)


def refuses(policy, logs):
    try:
        ocb.certify(policy, logs)
    except ValueError as error:
        if "trained the policy" not in str(error):
            raise
        return True
    return False


COPIES = {
    "replace": lambda policy: dataclasses.replace(policy, explore=0.2),
    "replace a part": with_part_halved,
    "device_put": jax.device_put,
    "map": halved,
    "unflatten": lambda policy: jax.tree.unflatten(jax.tree.structure(policy), jax.tree.leaves(policy)),
    "blend": lambda policy: mean(policy, KINDS[type(policy).__name__]()),
    "parts": from_parts,
    "parts of a copy": lambda policy: from_parts(halved(policy)),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("how", COPIES)
def test_a_copy_keeps_its_own_fingerprint_and_no_certificate(kind, how):
    for logs in (MONDAY, TUESDAY, None, MONDAY):  # the later ones meet what the first left in JAX's caches
        made = COPIES[how](learned(kind, logs) if logs else KINDS[kind]())
        assert made._trained_on == (logs and Fingerprint.of(logs))
        assert made.certificate is None


@pytest.mark.parametrize("kind", ["Softmax", "Shortlist"])
@pytest.mark.parametrize("how", [copy.copy, copy.deepcopy, lambda policy: pickle.loads(pickle.dumps(policy))])
def test_pythons_copies_are_refused_on_the_training_rows(kind, how):
    made = how(learned(kind, MONDAY))
    assert (refuses(made, MONDAY), refuses(made, FRESH)) == (True, False)


def test_a_compiled_function_serves_every_policy_and_lends_none_anothers_fingerprint():
    def trained(logs):
        model = jax.tree.map(lambda leaf: leaf + logs.reward.mean(), ocb.models.Linear(3, 3))
        return policies.Softmax(model)._certified(CERTIFICATE, trained_on=Fingerprint.of(logs))

    traces = []
    same, changed = jax.jit(lambda policy: traces.append(1) or policy), jax.jit(halved)
    first, second = trained(MONDAY), trained(TUESDAY)
    found = [[refuses(same(policy), logs) for logs in (MONDAY, TUESDAY)] for policy in (first, second)]
    assert (found, len(traces)) == ([[True, False], [False, True]], 1)
    changed(first)
    assert not refuses(changed(second), MONDAY)
    assert jax.tree.structure(first) == jax.tree.structure(second)


def test_a_saved_copy_of_a_policy_from_learn_is_refused(tmp_path):
    policy = ocb.learn(MONDAY, method=ocb.Holdout(model="linear", steps=10)).policy
    ocb.save(tmp_path / "copy", jax.device_put(from_parts(policy)))
    loaded = ocb.load(tmp_path / "copy")
    assert (refuses(loaded, MONDAY), refuses(loaded, FRESH), loaded.certificate) == (True, False, None)


def test_a_part_that_is_lent_to_a_learned_policy_stays_unmarked():
    lent, model = shortlist().recommender, ocb.models.Linear(3, 3)
    dataclasses.replace(learned("Shortlist", MONDAY), recommender=lent)
    dataclasses.replace(learned("Softmax", MONDAY), model=model)
    assert policies.Shortlist(lent, n_actions=3)._trained_on is policies.Greedy(model)._trained_on is None


@pytest.mark.parametrize("kind", ["Softmax", "LIG", "Shortlist"])
def test_serving_a_policy_from_other_logs_compiles_nothing(kind, compilations):
    def serve(policy):
        policy.log_prob(FRESH.context, policy.sample(jax.random.key(0), FRESH.context))

    first, second = learned(kind, MONDAY), learned(kind, TUESDAY)
    serve(first)
    compilations.clear()
    serve(second)
    assert not compilations


def test_the_fingerprint_is_no_leaf():
    policy = learned("Softmax", MONDAY)
    gradient = jax.grad(lambda policy: policy.log_prob(jnp.ones((1, 3)), jnp.array([0]))[0])(policy)
    assert sorted(leaf.shape for leaf in jax.tree.leaves(gradient)) == [(3,), (3, 3)]
