"""What a machine with no accelerator can prove: that the programs lower for one, and stay on it."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from support import play

import ocbjax as ocb
from ocbjax import models, policies
from ocbjax.models import _blo, _ranking
from ocbjax.models._clicks import Basis
from ocbjax.organic._bags import Bags
from ocbjax.retrieval import BlockIndex, ExactIndex, HostIndex
from ocbjax.training import _steps
from ocbjax.training._minibatches import Rows

ROWS, FEATURES, ACTIONS, ITEMS = 200, 4, 3, 3000
RNG = np.random.default_rng(0)
CONTEXT = RNG.normal(size=(ROWS, FEATURES)).astype(np.float32)
EMBEDDINGS = RNG.normal(size=(ITEMS, FEATURES)).astype(np.float32)
EMBEDDINGS /= np.linalg.norm(EMBEDDINGS, axis=1, keepdims=True)  # so that the index probes blocks
LOGS = play(RNG, CONTEXT, RNG.random((ROWS, ACTIONS)), np.full((ROWS, ACTIONS), 1 / ACTIONS))
CONDITIONAL = re.compile(r"stablehlo\.(case|if)\b")


def exported(function, *arguments, platforms=("cuda", "tpu")):
    """The program's text. `jax.export` raises if it holds a host callback."""
    program = jax.export.export(function, platforms=platforms)(*arguments)
    assert program.platforms == platforms
    return program.mlir_module()


@pytest.fixture(scope="module")
def blocks():
    index = BlockIndex.build(EMBEDDINGS, queries=CONTEXT, max_k=16)
    assert index._plan(1).probes > 0
    return index


@pytest.fixture
def exported_losses(monkeypatch):
    """The losses whose scans have been exported. Training does that instead of running them."""
    scan, losses, shapes = _steps.scan_steps, [], set()

    def export_instead(loss, optimizer, length, state, *rest):
        if (shape := (loss, jax.tree.structure(state.params))) not in shapes:
            assert "stablehlo.while" in exported(scan, loss, optimizer, length, state, *rest)
            text = exported(scan, loss, optimizer, length, state, *rest, platforms=("cuda",))
            # A search's choice of platform lowers to a case too, but on a constant.
            assert not CONDITIONAL.search(text) or hasattr(loss, "gradient")
            shapes.add(shape)
            losses.append(loss)
        _, record, _ = scan.eval_shape(loss, optimizer, length, state, *rest)
        return state, jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), record), True

    monkeypatch.setattr(_steps, "scan_steps", export_instead)
    return losses


def names(records):
    return {type(record).__name__ for record in records}


def test_the_steps_of_holdout_export(exported_losses):
    ocb.learn(LOGS, method=ocb.Holdout(steps=2))
    assert names(exported_losses[0].objectives) == {"WeightedLikelihood", "RewardRegression"}


def test_the_steps_of_the_blurred_candidate_export(exported_losses):
    ocb.learn(LOGS._replace(group=np.arange(ROWS) // 4), method=ocb.Holdout(steps=2))
    assert "BlurredRegression" in names(exported_losses)


def test_the_steps_of_holdout_on_sets_of_labels_export(exported_losses):
    labels = CONTEXT[:, :ACTIONS] > 0
    logs = ocb.Logs(context=CONTEXT, action=labels, reward=LOGS.reward, propensity=np.full(ROWS, 1 / 8))
    ocb.learn(logs, method=ocb.Holdout(model="linear", steps=2))
    assert names(exported_losses[0].objectives) >= {"Imitation", "ControlVariate"}


@pytest.mark.slow
def test_the_steps_of_pac_bayes_export(exported_losses):
    ocb.learn(LOGS, method=ocb.PacBayes(steps=2))
    assert "NegativeBound" in names(exported_losses)


@pytest.mark.slow
def test_the_steps_of_the_recommender_export(exported_losses, blocks):
    relevant = np.argsort(-CONTEXT @ EMBEDDINGS.T)[:, :3]
    ocb.learn_recommender(CONTEXT, EMBEDDINGS, relevant, index=blocks, steps=2)
    assert names(loss.gradient for loss in exported_losses) == {"Covariance", "LGP"}


def fitted_blob():
    rng, is_ad = np.random.default_rng(0), np.arange(ROWS) % 5 > 2
    events = ocb.Events(
        user=np.arange(ROWS) // 5,
        item=rng.integers(6, size=ROWS),
        time=np.arange(ROWS),
        is_ad=is_ad,
        click=is_ad & (rng.random(ROWS) < 0.3),
        n_items=6,
    )
    return ocb.fit_blob(events, organic=ocb.fit_blo(events, dim=2, steps=2), steps=2)


@pytest.mark.slow
def test_the_steps_of_blo_and_blob_export(exported_losses):
    fitted_blob()
    assert len(names(exported_losses)) == 2


def noisy_distance(centre, rows, key, fixed):
    return jnp.mean((rows - centre + jax.random.normal(key)) ** 2), {"rows": rows}


@pytest.mark.parametrize(
    ("batch_size", "visit", "length", "stop", "unknown_loops"),
    [(None, (50, 0), 10, 9, 0), (8, (50, 0), 131, 100, 1), (8, (45, 3), 10, 9, 0)],
)
def test_a_gpu_takes_the_same_steps_and_waits_once_a_block(batch_size, visit, length, stop, unknown_loops):
    adam, rows = optax.adam(0.1), Rows(CONTEXT[:50, 0], batch_size, None, *visit)
    scan = jax.jit(lambda *given: _steps.scan_steps(noisy_distance, adam, length, *given))
    given = _steps.State.fresh(0.0, adam), rows, None, jax.random.key(0), 5, stop
    anywhere = [jax.export.DisabledSafetyCheck.platform()]
    program = jax.export.export(scan, platforms=["cuda"], disabled_checks=anywhere)(*given)
    assert not CONDITIONAL.search(program.mlir_module())

    for_gpu = jax.jit(program.call).lower(*given).compile()
    loops = re.findall(r" while\(.*", for_gpu.as_text())
    assert sum("known_trip_count" not in loop for loop in loops) == unknown_loops < len(loops)
    (state, record, _), (expected, expected_record, _) = for_gpu(*given), scan(*given)
    assert state.memory[0].count == stop - 5
    np.testing.assert_allclose(state.params, expected.params, rtol=1e-5)
    np.testing.assert_array_equal(record["rows"][: stop - 5], expected_record["rows"][: stop - 5])


def test_a_host_callback_would_be_noticed():
    index = HostIndex(lambda queries, k: (np.zeros((len(queries), 1), int), queries[:, :1]))
    with pytest.raises(NotImplementedError, match="callback"):
        exported(jax.jit(lambda queries: index.search(queries, 1)), CONTEXT)


def precisions_on_a_tpu(function, *arguments):
    """Of all the matrix products."""
    products = re.findall(
        r"stablehlo\.dot_general.*", exported(jax.jit(function), *arguments, platforms=("tpu",))
    )
    return {"highest" if "[HIGHEST, HIGHEST]" in product else "rounded" for product in products}


def test_a_rounded_product_would_be_noticed():
    assert precisions_on_a_tpu(jnp.matmul, CONTEXT, CONTEXT.T) == {"rounded"}


@pytest.mark.parametrize("kind", ["Softmax", "Greedy", "Factorised", "LIG", "MixedLogit", "Shortlist"])
def test_a_policy_acts_at_full_precision_on_a_tpu(kind, blocks):
    def mlp(outputs):
        return models.MLP(FEATURES, outputs, hidden=(5,), rngs=nnx.Rngs(0))

    encoder = jax.tree_util.Partial(lambda mixing, x: x @ mixing, jnp.eye(FEATURES))
    if kind == "Shortlist":
        recommender = policies.TwoTower(mlp(FEATURES), blocks, encoder=encoder)
        policy = policies.Shortlist(recommender, n_actions=ITEMS, size=2)
    else:
        model = (
            models.Gaussian(np.ones((FEATURES, ACTIONS))) if kind in ("LIG", "MixedLogit") else mlp(ACTIONS)
        )
        policy = getattr(policies, kind)(model, encoder=encoder)

    def act(policy, key, context):
        action = policy.sample(key, context)
        return action, policy.log_prob(context, action)

    assert precisions_on_a_tpu(act, policy, jax.random.key(0), CONTEXT) == {"highest"}


@pytest.mark.parametrize("split", [False, True])
def test_a_recommender_serves_at_full_precision_on_a_tpu(blocks, mesh, split):
    index = ExactIndex.build(EMBEDDINGS, mesh=mesh) if split else blocks
    policy = policies.TwoTower(models.Linear(FEATURES, FEATURES), index)
    assert precisions_on_a_tpu(lambda policy, x: policy.recommend(x, 1), policy, CONTEXT) == {"highest"}


def test_blo_and_blob_serve_at_full_precision_on_a_tpu(exported_losses):
    blob, key, contexts = fitted_blob(), jax.random.key(0), CONTEXT[:4, :3]
    bags = Bags(jnp.arange(4), jnp.array([[0, 1], [1, 4]]))
    taste = ocb.organic.Taste(np.zeros((2, 2)), np.ones((2, 2)))

    def top_items(key):
        return _ranking._top_items(blob.organic.items, taste, np.zeros((2, 1), int), key, 3, 1)

    for function in [
        lambda: blob(contexts),
        lambda: blob.draw(key).embeddings,
        lambda: Basis.of(blob.organic.items),
        lambda: top_items(None),
        lambda: top_items(key),
        lambda: _blo._infer(blob.organic, bags, key, 2, "newton"),
    ]:
        assert precisions_on_a_tpu(function) == {"highest"}
