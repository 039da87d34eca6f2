"""Every built-in survives a file, and the files in `format1/` and `format1_later/` load for good.

Never rewrite those. For a new case, add it to `CASES` and run this module, which writes what is missing
to `format1_later/`. A new index needs no case here: `tests/retrieval/test_contract.py` keeps a file of each.
"""

import dataclasses
import functools
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from safetensors import safe_open
from support import case

import ocbjax as ocb
from ocbjax import models, policies, retrieval
from ocbjax._columns import CellEncoder, Column, Condition, Regions, Schema, TableEncoder, cells
from ocbjax._encoding import ActionEncoder
from ocbjax._provenance import Fingerprint, reuse_warning
from ocbjax._scaling import Standardiser, Whitener
from ocbjax.io._saved_kinds import KINDS
from ocbjax.learners.pac_bayes._features import Features
from ocbjax.learners.shortlist._learner import NO_FEATURES
from ocbjax.models._clicks import Basis, ClickPosterior
from ocbjax.models._encoder import SessionEncoder
from ocbjax.models._scorers import QueryTower
from ocbjax.objectives._reward_model import RewardModel
from ocbjax.organic import Items
from ocbjax.retrieval._block_planning import Plan
from ocbjax.retrieval._fast_scan import FastScanIndex

FOLDER = Path(__file__).parent / "format1"
LATER = FOLDER.with_name("format1_later")
INDEXES = FOLDER.parents[1] / "retrieval" / "saved"
CERTIFICATE = ocb.Certificate(
    value=0.1 + 0.2,
    improvement=-0.01,
    delta=0.05,
    bound="betting",
    rows=1000,
    logger_value=0.25,
    group_limit=4,
    notes=("A note, with an é.",),
)
FULL_CERTIFICATE = dataclasses.replace(
    CERTIFICATE,
    faults=("A fault.",),
    assumptions=("one", "another"),
    baseline="always playing 'é'",
    per="group",
    anytime=False,
    estimated_gain=0.02,
    rows_needed=4500,
)
ROWS = [[0.5, -1.0], [2.0, 0.25], [-1.5, 3.0], [-0.5, -0.75]]
TABLE = [[31, "Paris"], [None, "Zürich"], [58.5, "unseen"], [20, None]]
INPUTS = {
    "table": TABLE,
    "rules": TABLE,
    "no_features": [[], []],
    "timestamps": [[1.7e9 + a, b] for a, b in ROWS],
    "blo": [[0, 1, 1], [], [4]],
    "blob": [[0, 1, 1], [], [4]],
    "session_recommender": [[0, 1, 1], [], [4]],
    "thompson": [[*row, 1.0] for row in ROWS],
}


class Own(nnx.Module):
    def __init__(self):
        self.layers = nnx.List([nnx.Linear(2, 3, rngs=nnx.Rngs(0))])

    def __call__(self, context):
        return jnp.tanh(self.layers[0](context))


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def random(make, spread=1.0):
    rng = np.random.default_rng(0)
    return jax.tree.map(
        lambda leaf: jnp.asarray(spread * rng.normal(size=leaf.shape), jnp.float32), nnx.eval_shape(make)
    )


def linear(n_features=2, n_outputs=3):
    return random(lambda: models.Linear(n_features, n_outputs))


def mlp(n_features=2, n_outputs=3):
    return random(lambda: models.MLP(n_features, n_outputs, hidden=(3, 2), rngs=nnx.Rngs(0)))


def tower(n_features=2, hidden=()):
    return random(lambda: QueryTower(jnp.zeros((n_features + 1, 2)), hidden=hidden))


def scaler():
    return Standardiser.fit(3 * normal(50, 2) + 1)


def table_logs():
    rows = [[20 + row if row % 9 else None, ("Paris", "Zürich", None)[row % 3]] for row in range(60)]
    return ocb.Logs(
        context=rows,
        columns=["age", "city"],
        action=np.arange(60) % 3,
        action_names=["007", "red shoe", "é"],
        reward=np.arange(60) % 2,
        propensity=np.full(60, 1 / 3),
    )


def table_policy():
    logs = table_logs()
    columns = zip(logs.columns, logs.context.T, strict=True)
    schema = Schema(tuple(Column.fit(*column, categorical=False) for column in columns), logs.action_names)
    encoder = TableEncoder(Standardiser.fit(schema.encode(logs.context)), schema)
    return policies.Softmax(linear(5), encoder=encoder)._certified(
        CERTIFICATE, trained_on=Fingerprint.of(logs)
    )


def rules():
    schema = table_policy().encoder.schema
    paris = Condition(1, categories=(cells.text_code("Paris"),), others=True, missing=True)
    regions = Regions(((Condition(0, low=30.5),), (Condition(0, high=50.0, missing=True), paris)), 2, False)
    return policies.Greedy(linear(), encoder=CellEncoder(regions, schema))


def shortlist(index, model=None, encoder=None):
    recommender = policies.TwoTower(model or tower(), index, encoder=encoder)
    return policies.Shortlist(recommender, n_actions=len(index), size=2, temperature=0.7, explore=0.1)


def block_index():
    """So few items would all be scanned, so it is given plans that probe."""
    index = retrieval.BlockIndex.build(normal(260, 2), max_k=4)
    return dataclasses.replace(index, _plans=(Plan(1, 1, 3, depth=4),))


def coded_index():
    index = retrieval.BlockIndex.build(normal(700, 2), max_k=4)
    return dataclasses.replace(index, _plans=(Plan(1, 3, 6, kept=3, depth=4, floor=0.5),))


def fast_scan_index():
    return FastScanIndex.unplanned(normal(700, 2), 3, 0.9).calibrate(normal(100, 2), max_k=2)


def graph(kind):
    index = kind.build(normal(40, 2), queries=normal(100, 2), neighbours=12, beam=40, max_k=2, seed=3)
    return policies.TwoTower(tower(), index)


@functools.cache
def blo(deep=False):
    encoder = random(lambda: SessionEncoder(5, 2, deep=deep, rngs=nnx.Rngs(0)), 0.5)
    if deep:
        encoder.network = mlp(4, 4)
    return models.BLO(Items(jnp.asarray(normal(5, 2)), jnp.asarray(normal(5))), encoder)


def blob(matrix_normal):
    priors, basis = models.ClickPriors(base=(-1, 2)), Basis.of(blo().items)
    posterior = random(lambda: ClickPosterior(5, 2, priors, matrix_normal=matrix_normal, level=0.0), 0.5)
    return models.BLOB(blo(), posterior.embeddings(basis), posterior, basis, "newton")


def pairs(hidden=0):
    return random(lambda: models.Pairs(2, 2, hidden=hidden))


def action_encoder():
    features = {"action_features": [[1, "a"], [2, "a"], [4, "a"]], "action_columns": ["price", "kind"]}
    return ActionEncoder.fit(ocb.Logs(action=[0], reward=[0], propensity=[0.5], **features))


CASES = {
    "softmax": lambda: policies.Softmax(linear(), explore=0.05, encoder=scaler())._certified(CERTIFICATE),
    "greedy": lambda: policies.Greedy(mlp(), explore=0.1),
    "cluster_first": lambda: policies.Greedy(
        models.ClusterFirst(
            linear(),
            (random(lambda: models.Pairs(2, 3, hidden=2)), linear(2, 5)),
            jnp.array([0, 1, 2, 0, 1]),
            jnp.asarray(normal(5, 3)),
        )
    ),
    "factorised": lambda: policies.Factorised(linear()),
    "greedy_factorised": lambda: policies.GreedyFactorised(linear(), explore=0.2),
    "lig": lambda: policies.LIG(
        random(lambda: models.Gaussian(jnp.zeros((6, 3)))), encoder=Features(scaler(), linear())
    )._certified(CERTIFICATE),
    "last_layer": lambda: policies.LIG(
        random(lambda: models.Gaussian(jnp.zeros((5, 3)))), encoder=Features(scaler(), network=mlp())
    ),
    "mixed_logit": lambda: policies.MixedLogit(
        random(lambda: models.Gaussian(jnp.zeros((3, 3)), per_weight=True), 0.3), encoder=Features(None)
    ),
    "timestamps": lambda: policies.Softmax(
        linear(), encoder=Standardiser.fit(normal(50, 2) + np.array([[1.7e9, 0]]))
    ),
    "table": table_policy,
    "rules": rules,
    "own_module": lambda: policies.Softmax(random(Own))._certified(
        CERTIFICATE, trained_on=Fingerprint(n_features=2)
    ),
    "exact_index": lambda: policies.TwoTower(
        tower(hidden=(2,)), retrieval.ExactIndex.build(normal(9, 2)), encoder=Whitener.fit(normal(50, 2))
    ),
    "pairs": lambda: policies.Softmax(pairs(hidden=3), encoder=scaler(), action_encoder=action_encoder()),
    "slates": lambda: policies.InSpace(
        models.Ranker(models.WithKnown(pairs(), linear(), action_encoder().table), 0, 0.5),
        action_encoder=action_encoder(),
        space=ocb.spaces.Slates(3, 2),
    ),
    "full_certificate": lambda: policies.Greedy(linear())._certified(FULL_CERTIFICATE),
    "block_index": lambda: shortlist(block_index())._certified(CERTIFICATE),
    "coded_index": lambda: shortlist(coded_index())._certified(CERTIFICATE),
    "fast_scan_index": lambda: policies.TwoTower(tower(), fast_scan_index()),
    "no_features": lambda: shortlist(retrieval.ExactIndex.build(normal(9, 2)), tower(1), NO_FEATURES),
    "pynndescent_index": lambda: graph(retrieval.PyNNDescentIndex),
    "faiss_index": lambda: graph(retrieval.FaissIndex),
    "session_recommender": lambda: policies.SessionRecommender(
        jnp.asarray(normal(9, 3)), retrieval.ExactIndex.build(normal(9, 3))
    ),
    "blo": lambda: blo(deep=True),
    "blob": lambda: blob(matrix_normal=True),
    "thompson": lambda: blob(matrix_normal=False).thompson(jax.random.key(0), draws=8, explore=0.1),
    "reward_model": lambda: RewardModel(
        (linear(), mlp()),
        scaler(),
        jnp.array([0, 1, 1]),
        jnp.array([1, 2], jnp.uint32),
        jnp.asarray(Fingerprint.of(table_logs()).to_array()),
        (-1.0, 3.0),
        False,
    ),
}
CERTIFIED = dict.fromkeys(
    ("softmax", "lig", "table", "own_module", "block_index", "coded_index"), CERTIFICATE
)
CERTIFIED["full_certificate"] = FULL_CERTIFICATE
each_case = pytest.mark.parametrize("name", [case(name, name) for name in CASES])


def outputs(name, saved):
    given = INPUTS.get(name, ROWS)
    if isinstance(saved, models.BLO):
        return np.hstack(saved.posterior(given))
    if isinstance(saved, models.BLOB):
        return saved(saved.contexts(given))
    if isinstance(saved, policies.TwoTower):
        return np.hstack(saved.index.search(saved.queries(given), 2))
    if isinstance(saved, policies.SessionRecommender):
        return np.hstack([saved.recommend(given, 2), saved.queries(given)])
    if isinstance(saved, policies.Shortlist):
        ids = saved.recommend(given, 2)
        return np.column_stack([ids, saved.log_prob(given, ids[:, 0])])
    if isinstance(saved, policies.InSpace):
        return saved.slot_probs(given, [[2, 0]] * len(given))
    return saved(given) if isinstance(saved, RewardModel) else saved.probs(given)


def load(name, folder=FOLDER):
    return ocb.load(
        folder / f"{name}.safetensors", model=nnx.eval_shape(Own) if name == "own_module" else None
    )


def expected_in(folder):
    return json.loads((folder / "expected.json").read_text())


def kinds_in(record):
    if isinstance(record, dict):
        return {record.get("kind")} | kinds_in(list(record.values()))
    return set().union(*map(kinds_in, record)) if isinstance(record, list) else set()


@each_case
def test_a_loaded_object_is_the_saved_one(name, tmp_path):
    saved = CASES[name]()
    ocb.save(tmp_path / f"{name}.safetensors", saved)
    loaded = load(name, tmp_path)
    assert type(loaded) is type(saved)
    np.testing.assert_array_equal(outputs(name, loaded), outputs(name, saved))
    assert getattr(loaded, "certificate", None) == getattr(saved, "certificate", None)
    assert getattr(loaded, "_trained_on", None) == getattr(saved, "_trained_on", None)
    if name not in (
        "pynndescent_index",
        "faiss_index",
        "fast_scan_index",
        "own_module",
    ):  # a graph or a skeleton is another object
        assert jax.tree.structure(loaded) == jax.tree.structure(saved)
    for got, leaf in zip(jax.tree.leaves(loaded), jax.tree.leaves(saved), strict=True):
        assert (type(got), got.dtype, got.shape) == (type(leaf), leaf.dtype, leaf.shape)
        assert (got == leaf).all()


@each_case
def test_a_file_of_format_1_acts_as_when_it_was_written(name):
    folder = FOLDER if name in expected_in(FOLDER) else LATER
    loaded, expected = load(name, folder), expected_in(folder)[name]
    np.testing.assert_allclose(outputs(name, loaded), expected, rtol=1e-4, atol=1e-5)
    assert getattr(loaded, "certificate", None) == CERTIFIED.get(name)


def test_a_users_module_from_format_1_is_checked_and_keeps_its_certificate_when_saved_again(tmp_path):
    class Other(Own):
        def __call__(self, context):
            return self.layers[0](context)

    ocb.save(tmp_path / "own_module.safetensors", load("own_module"))
    for folder in (FOLDER, tmp_path):
        assert load("own_module", folder).certificate == CERTIFICATE
        assert reuse_warning(load("own_module", folder), table_logs()) is None
        with pytest.raises(ValueError, match="other outputs"):
            ocb.load(folder / "own_module.safetensors", model=Other())


def test_a_file_of_format_1_keeps_its_names_and_knows_its_logs():
    policy, logs = load("table"), table_logs()
    assert (policy.columns, policy.action_names) == (("age", "city"), ("007", "red shoe", "é"))
    assert policy._trained_on == Fingerprint.of(logs)
    shuffled = logs._replace(
        context=logs.context[:, ::-1],
        columns=("City", "age"),
        action=2 - logs.action,
        action_names=logs.action_names[::-1],
    )
    assert reuse_warning(policy, shuffled).startswith("These are the logs")


def test_every_built_in_has_a_kind_and_every_kind_a_file():
    public = {getattr(module, name) for module in (policies, models, retrieval) for name in module.__all__}
    hooks = {policies.Policy, policies.Decision, retrieval.Index, retrieval.HostIndex, retrieval.build}
    assert public - hooks <= {kind.source for kind in KINDS.values()}
    paths = [*FOLDER.glob("*.safetensors"), *LATER.glob("*.safetensors")]
    assert sorted(path.stem for path in paths) == sorted(CASES)
    found = set()
    for path in [*paths, *INDEXES.glob("*.safetensors")]:
        with safe_open(path, "np") as file:
            found |= kinds_in(json.loads(file.metadata()["contents"]))
    assert set(KINDS) <= found


def test_no_field_with_a_default_is_left_out_of_files():
    """Loading would fail without any other field, but would put the default in place of one of these."""
    for name, kind in KINDS.items():
        fields = dataclasses.fields(kind.source) if dataclasses.is_dataclass(kind.source) else ()
        optional = {f.name for f in fields if {f.default, f.default_factory} != {dataclasses.MISSING}}
        optional |= set(getattr(kind.source, "_field_defaults", ()))
        assert optional <= {*kind.fields.values(), "_lineage"}, name  # which is kept beside the policy


if __name__ == "__main__":
    known = expected_in(LATER)
    for name in CASES.keys() - known.keys() - expected_in(FOLDER).keys():
        ocb.save(LATER / f"{name}.safetensors", made := CASES[name]())
        known[name] = np.asarray(outputs(name, made), np.float64).round(7).tolist()
    lines = (f" {json.dumps(name)}: {json.dumps(known[name])}" for name in sorted(known))
    (LATER / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
