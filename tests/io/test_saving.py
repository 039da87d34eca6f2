import dataclasses
import json
import os
import pickle
import stat

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from safetensors import SafetensorError
from safetensors.numpy import save_file
from support import PlainIndex, bandit_logs

import ocbjax as ocb
from ocbjax._provenance import Fingerprint
from ocbjax._scaling import Standardiser
from ocbjax.io import _saved_file
from ocbjax.policies import Greedy, Shortlist, Softmax, TwoTower
from ocbjax.retrieval import BlockIndex, ExactIndex, FaissIndex, HostIndex

CERTIFICATE = ocb.Certificate(
    value=0.5, improvement=0.1, delta=0.05, bound="betting", rows=100, logger_value=0.3
)
X = np.random.default_rng(0).normal(size=(20, 3)).astype(np.float32)
ITEMS = np.random.default_rng(1).normal(size=(300, 3)).astype(np.float32)


class Net(nnx.Module):
    def __init__(self, hidden=4, activation=jax.nn.relu, seed=0, **options):
        rngs = nnx.Rngs(seed)
        self.first = nnx.Linear(3, hidden, rngs=rngs, **options)
        self.dropout = nnx.Dropout(0.5, deterministic=True, rngs=rngs)
        self.last = nnx.Linear(hidden, 3, rngs=rngs)
        self.activation = activation

    def __call__(self, context):
        return self.last(self.dropout(self.activation(self.first(context))))


class Pooling(nnx.Module):
    """No parameter tells how many features it takes."""

    def __init__(self, width, pool=jnp.mean):
        self.weight, self.width, self.pool = nnx.Param(jnp.ones(())), width, pool

    def __call__(self, context):
        return self.weight[...] * self.pool(context.reshape(len(context), 2, self.width // 2), axis=2)


def linear():
    model = ocb.models.Linear(3, 3)
    model.kernel[...] = jnp.asarray(X[:3])
    return model


def certified(model=None, n_features=3, **options):
    policy = Softmax(model or linear(), **options)
    return policy._certified(CERTIFICATE, trained_on=Fingerprint(n_features=n_features))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "policy.safetensors"


def rewrite(path, change):
    """As a later or an earlier release would have written it."""
    contents, tensors = _saved_file.read(path)
    change(contents)
    _saved_file.write(path, contents, tensors)


def test_a_learned_policy_keeps_its_certificate_and_its_draws(path):
    logs = ocb.Logs(
        context=ITEMS, action=np.arange(300) % 2, reward=ITEMS[:, 0] > 0, propensity=[0.5] * 300, n_actions=2
    )
    method = ocb.Holdout(model="linear", objective=ocb.objectives.WeightedLikelihood(), steps=5, explore=0.5)
    result = ocb.learn(logs, method=method)
    with pytest.raises(ValueError, match=r"pass its \.policy"):
        ocb.save(path, result)
    ocb.save(str(path), result.policy)
    loaded, key = ocb.load(str(path)), jax.random.key(0)
    assert loaded.certificate == result.certificate
    np.testing.assert_array_equal(loaded.sample(key, X), result.policy.sample(key, X))


def test_a_change_before_saving_or_after_loading_ends_the_certificate(path):
    policy = certified(encoder=Standardiser.fit(X))
    ocb.save(path, policy)
    loaded = ocb.load(path)
    with pytest.raises(ValueError, match="read-only"):
        loaded.encoder.z_scores.centre[0] = 1
    for changed in (policy, loaded):
        changed.model.bias[...] += 1
    ocb.save(path, policy)
    assert loaded.certificate is None
    assert ocb.load(path).certificate is None


def test_transposed_arrays_numpy_numbers_and_infinities_survive(path):
    model = linear()
    model.kernel = nnx.Param(X[:3].T)
    certificate = dataclasses.replace(
        CERTIFICATE, value=np.float32(0.3), improvement=-np.inf, rows=np.int64(7)
    )
    policy = Softmax(model, explore=np.float32(0.1))._certified(certificate)
    ocb.save(path, policy)
    np.testing.assert_array_equal(ocb.load(path).probs(X), policy.probs(X))
    assert ocb.load(path).certificate == certificate


def test_float64_parameters_are_never_rounded(path):
    with jax.enable_x64(True):
        ocb.save(path, Softmax(jax.tree.map(lambda leaf: leaf.astype(jnp.float64), linear())))
        assert ocb.load(path).model.kernel.dtype == np.float64
    with pytest.raises(ValueError, match="jax_enable_x64"):
        ocb.load(path)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Softmax(lambda x: x), r"policy\.model: it is a plain function"),
        (
            lambda: Softmax(linear(), encoder=jax.tree_util.Partial(jnp.tanh)),
            r"policy\.encoder: it is a plain",
        ),
        (lambda: TwoTower(linear(), PlainIndex(jnp.asarray(ITEMS))), "PlainIndex is not an index that files"),
        (lambda: TwoTower(linear(), HostIndex(lambda queries, k: None)), "HostIndex is not an index"),
        (lambda: type("Mine", (Softmax,), {})(linear()), "Mine is not a built-in"),
        (lambda: Softmax(nnx.eval_shape(Net)), "only a shape"),
        (lambda: Softmax(nnx.eval_shape(linear)), "only a shape"),
        (lambda: ocb.policies.InSpace(linear(), space=ocb.spaces.OneOf(3)), r"policy\.space: .*OneOf"),
        (lambda: None, "NoneType is not a built-in"),
    ],
)
def test_what_cannot_be_saved_is_named_before_any_file_is_touched(path, make, cause):
    with pytest.raises(ValueError, match=cause):
        ocb.save(path, make())
    assert not list(path.parent.iterdir())


def test_bad_paths_are_named(path):
    with pytest.raises(ValueError, match="first argument must be a file's path"):
        ocb.save(certified(), path)
    with pytest.raises(ValueError, match="folder"):
        ocb.save(path.parent, certified())
    with pytest.raises(FileNotFoundError, match="no folder"):
        ocb.save(path / "inside", certified())
    with pytest.raises(FileNotFoundError):
        ocb.load(path)


def test_the_old_file_survives_a_failed_write(path, monkeypatch):
    def fill_the_disk(tensors, draft, metadata):
        draft.write_bytes(b"half")
        raise SafetensorError("No space left on device")

    ocb.save(path, certified())
    monkeypatch.setattr(_saved_file, "save_file", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        ocb.save(path, Greedy(linear()))
    assert ocb.load(path).certificate == CERTIFICATE
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="modes and links")
def test_a_new_file_has_the_usual_mode_and_an_old_one_keeps_its_mode_and_links(path):
    (usual := path.with_name("usual")).touch()
    ocb.save(path, certified())
    assert path.stat().st_mode == usual.stat().st_mode
    path.chmod(0o440)
    (link := path.with_name("link")).symlink_to(path)
    ocb.save(link, Greedy(linear()))
    assert stat.S_IMODE(path.stat().st_mode) == 0o440
    assert isinstance(ocb.load(path), Greedy)


def test_a_file_cut_anywhere_is_called_truncated(path):
    ocb.save(path, certified())
    whole = path.read_bytes()
    for size in [*range(12), *range(12, len(whole), 23), len(whole) - 1]:
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="is truncated"):
            ocb.load(path)


def test_no_changed_byte_goes_unnoticed(path):
    ocb.save(path, certified())
    whole = path.read_bytes()
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(ValueError, match=r"damaged|is truncated|not an ocbjax file"):
            ocb.load(path)
    path.write_bytes(whole.replace(b":0.5,", b":0.9,"))
    with pytest.raises(ValueError, match="checksum"):
        ocb.load(path)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: path.write_text("action,reward,propensity\n0,1,0.5\n"),
        lambda path: path.write_text("{}"),
        lambda path: path.write_bytes(pickle.dumps(X)),
        lambda path: save_file({"x": X}, path),
        lambda path: save_file({"x": X}, path, {"format": "pt"}),
    ],
)
def test_a_foreign_file_is_called_so(path, write):
    write(path)
    with pytest.raises(ValueError, match="is not an ocbjax file"):
        ocb.load(path)


def test_a_newer_version_kind_or_field_asks_for_an_upgrade(path):
    for change in (
        lambda contents: contents["policy"]["model"].update(kind="later.Model"),
        lambda contents: contents["policy"].update(temperature=2),
        lambda contents: contents.update(signature=""),
    ):
        ocb.save(path, certified())
        rewrite(path, change)
        with pytest.raises(ValueError, match=r"newer.*upgrade"):
            ocb.load(path)
    save_file({}, path, {"format": "ocbjax", "version": "2", "contents": json.dumps({})})
    with pytest.raises(ValueError, match="version 2, which is newer"):
        ocb.load(path)


def test_a_field_that_an_older_file_lacks_takes_its_default(path):
    ocb.save(path, certified())
    rewrite(path, lambda contents: (contents["policy"].pop("explore"), contents["certificate"].pop("notes")))
    assert (ocb.load(path).explore, ocb.load(path).certificate) == (0.0, CERTIFICATE)
    rewrite(path, lambda contents: contents["policy"].pop("model"))
    with pytest.raises(ValueError, match="damaged"):
        ocb.load(path)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_a_users_module_loads_into_a_skeleton_that_stays_as_it_was(path, dtype):
    policy, skeleton = certified(Net(param_dtype=dtype)), Net(seed=1, param_dtype=dtype)
    before = skeleton(X)
    ocb.save(path, policy)
    for model in (skeleton, nnx.eval_shape(lambda: Net(param_dtype=dtype))):
        loaded = ocb.load(path, model=model)
        np.testing.assert_array_equal(loaded.probs(X), policy.probs(X))
        assert loaded.certificate == CERTIFICATE
    np.testing.assert_array_equal(skeleton(X), before)


def test_a_missing_or_mismatched_skeleton_is_named(path):
    ocb.save(path, certified(Net()))
    training, larger = Net(), Net()
    training.train()
    larger.extra = nnx.Param(jnp.zeros(1))
    for model, cause in [
        (None, r"load\(path, model=Net\(\.\.\.\)\)"),
        (Net, "not <class"),
        (Net(hidden=5), r"'first\.bias' has shape \(5,\), not \(4,\)"),
        (Net(use_bias=False), r"it has no 'first\.bias'"),
        (larger, "which has no 'extra'"),
        (Net(activation=jax.nn.relu6), "other outputs"),
        (Net(activation=jax.nn.leaky_relu), "other outputs"),
        (training, "other outputs"),
    ]:
        with pytest.raises(ValueError, match=cause):
            ocb.load(path, model=model)


def test_a_users_encoder_has_a_skeleton_of_its_own(path):
    policy = certified(encoder=Net())
    ocb.save(path, policy)
    np.testing.assert_array_equal(ocb.load(path, encoder=Net(seed=1)).probs(X), policy.probs(X))
    with pytest.raises(ValueError, match="leave out model="):
        ocb.load(path, model=Net(), encoder=Net())


@pytest.mark.parametrize("swap", ["layer", "output"])
def test_a_built_in_module_with_a_swapped_layer_is_the_users_own(path, swap):
    model = ocb.models.MLP(3, 3, hidden=(3,), rngs=nnx.Rngs(0))
    if swap == "layer":
        model.layers[0] = nnx.Linear(3, 3, dtype=jnp.bfloat16, rngs=nnx.Rngs(0))
    else:
        model.output = Net()
    ocb.save(path, Softmax(model))
    with pytest.raises(ValueError, match="your own Flax module, MLP"):
        ocb.load(path)
    np.testing.assert_array_equal(ocb.load(path, model=model).probs(X), Softmax(model).probs(X))


@pytest.mark.parametrize("streamed", [False, True])
def test_a_module_learned_on_raw_contexts_is_checked_however_often_it_is_saved(path, streamed):
    def net(activation):
        return nnx.Sequential(nnx.Linear(3, 3, rngs=nnx.Rngs(0)), activation)

    logs = ocb.LogStream([lambda: bandit_logs(300)]) if streamed else bandit_logs(300)
    objective = ocb.objectives.WeightedLikelihood()
    method = ocb.Holdout(model=net(jax.nn.relu), objective=objective, steps=5, standardise=False)
    result = ocb.learn(logs, method=method)
    policy = result.policy
    for _ in range(2):
        ocb.save(path, policy)
        policy = ocb.load(path, model=net(jax.nn.relu))
        assert policy.certificate == result.certificate
        with pytest.raises(ValueError, match="other outputs"):
            ocb.load(path, model=net(jax.nn.leaky_relu))


def test_a_module_is_checked_at_the_width_that_its_encoder_gives(path):
    ocb.save(path, Softmax(Pooling(12), encoder=Standardiser.fit(np.tile(X, 4))))
    with pytest.raises(ValueError, match="other outputs"):
        ocb.load(path, model=Pooling(12, jnp.max))
    ocb.save(path, certified(Pooling(2), n_features=6, encoder=Pooling(6)))
    assert ocb.load(path, model=Pooling(2), encoder=Pooling(6)).certificate == CERTIFICATE
    with pytest.raises(ValueError, match=r"encoder= does not match.*other outputs"):
        ocb.load(path, model=Pooling(2), encoder=Pooling(6, jnp.max))


@pytest.mark.parametrize(
    "policy",
    [
        lambda: certified(Pooling(6), n_features=None),
        lambda: certified(Pooling(6), n_features=3),
        lambda: certified(Pooling(6, lambda rows, axis: rows.sum(axis) * jnp.nan), n_features=6),
    ],
    ids=["unknown width", "it raises", "no number"],
)
def test_a_module_that_cannot_be_checked_is_saved_without_the_certificate(path, policy):
    with pytest.warns(UserWarning, match="without its certificate: Pooling"):
        ocb.save(path, policy())
    assert ocb.load(path, model=Pooling(6)).certificate is None


def test_a_module_of_unknown_width_is_checked_at_that_of_a_matrix(path):
    ocb.save(path, policy := Softmax(Net()))
    np.testing.assert_array_equal(ocb.load(path, model=Net(seed=1)).probs(X), policy.probs(X))
    with pytest.raises(ValueError, match="has shape"):
        ocb.load(path, model=Net(hidden=5))
    with pytest.raises(ValueError, match="other outputs"):
        ocb.load(path, model=Net(activation=jnp.tanh))


def shortlist(index):
    policy = Shortlist(TwoTower(linear(), index), n_actions=len(index), size=2)
    return policy._certified(CERTIFICATE, trained_on=Fingerprint(rows=3))


def test_a_certificate_survives_a_graph_index_only_if_the_graph_is_never_asked(path):
    ocb.save(path, shortlist(FaissIndex.build(ITEMS)))
    assert ocb.load(path).certificate == CERTIFICATE
    with pytest.warns(UserWarning, match="without its certificate.*graph"):
        ocb.save(path, shortlist(FaissIndex.build(ITEMS, beam=4, max_k=2)))
    assert (ocb.load(path).certificate, ocb.load(path)._trained_on) == (None, Fingerprint(rows=3))


def test_an_index_on_a_mesh_is_saved_whole(path, mesh):
    exact, blocks = (shortlist(kind.build(ITEMS, mesh=mesh)) for kind in (ExactIndex, BlockIndex))
    ocb.save(path, exact)
    np.testing.assert_array_equal(ocb.load(path).recommend(X, 2), exact.recommend(X, 2))
    assert ocb.load(path).certificate == CERTIFICATE
    with pytest.warns(UserWarning, match="without its certificate.*ties"):
        ocb.save(path, blocks)
    np.testing.assert_array_equal(ocb.load(path).recommend(X, 2), blocks.recommend(X, 2))
    assert ocb.load(path).certificate is None
