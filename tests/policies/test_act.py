import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import special

import ocbjax as ocb
from ocbjax._encoding import Encoding
from ocbjax.models._saved import linear

RNG = np.random.default_rng(0)
LONG = 1_500_000_000_000_000_000
FRAME = pd.DataFrame(
    {
        "age": np.where(np.arange(200) % 7, RNG.normal(40, 10, 200), np.nan),
        "city": RNG.choice(["Oslo", "Rome", "Lima"], 200),
        "shop": pd.Categorical(LONG + np.arange(200) % 2),
    }
)
NAMES = ["none", "email", "coupon"]
LOGS = ocb.Logs(
    context=FRAME, action=np.arange(200) % 3, reward=[0] * 200, propensity=1 / 3, action_names=NAMES
)
KERNEL = RNG.normal(size=(7, 3)).astype(np.float32)
POLICY = ocb.policies.Softmax(linear(KERNEL, np.zeros(3, np.float32)), encoder=Encoding.fit(LOGS).encoder)
SCORES = np.asarray(POLICY.encoder(LOGS.context)) @ KERNEL


def identity(size):
    return linear(jax.device_put(np.eye(size, dtype=np.float32)), np.zeros(size, np.float32))


def test_a_frame_gives_its_labels_and_its_categories():
    assert (LOGS.columns, LOGS._categorical) == (("age", "city", "shop"), ("shop",))
    assert len(np.unique(LOGS.context[:, 2])) == 2
    table = FRAME.assign(action=0, reward=0, propensity=1)
    np.testing.assert_array_equal(ocb.read_logs(table, context="all").context, LOGS.context)
    unlabelled = ocb.Logs(
        context=pd.DataFrame(np.eye(2)), action=[0, 1], reward=[0, 1], propensity=0.5, n_actions=2
    )
    assert unlabelled.columns is None


@pytest.mark.parametrize(
    "form",
    [
        lambda frame: frame,
        lambda frame: frame.rename(columns=str.upper).set_axis(range(200, 0, -1)),
        lambda frame: pl.from_pandas(frame.astype({"shop": "int64"})),
        pa.Table.from_pandas,
        lambda frame: frame.astype({"shop": str, "age": "Float64"}),
        lambda frame: frame.to_dict("list"),
        lambda frame: frame.to_dict("records"),
        lambda frame: frame.to_records(),
        lambda frame: frame[["age", "city", "shop"]].to_numpy(),
    ],
)
def test_every_kind_of_table_is_matched_by_name(form):
    table = form(FRAME.assign(other="x")[["shop", "other", "city", "age"]])
    np.testing.assert_allclose(POLICY.probs(table), special.softmax(SCORES, axis=1), atol=1e-5)
    np.testing.assert_array_equal(POLICY.act(table, seed=1).action, POLICY.act(FRAME, seed=1).action)


@pytest.mark.parametrize(
    "row", [FRAME.iloc[7].to_dict(), FRAME.iloc[7], FRAME.iloc[7].tolist(), LOGS.context[7]]
)
def test_one_row_gets_a_name_and_its_probability(row):
    action, propensity = POLICY.act(row)
    assert isinstance(action, np.ndarray)
    assert propensity == pytest.approx([special.softmax(SCORES[7])[NAMES.index(action.item())]], rel=1e-4)


def test_actions_are_drawn_as_often_as_their_propensities_say_and_can_be_logged():
    rows = FRAME.iloc[[1] * 20_000]  # more than one chunk
    action, propensity = POLICY.act(rows, seed=0)
    logs = ocb.Logs(
        context=rows, action=action, reward=0 * propensity, propensity=propensity, action_names=NAMES
    )
    wanted = special.softmax(SCORES[1])
    np.testing.assert_allclose(np.bincount(logs.action, minlength=3) / len(rows), wanted, atol=0.015)
    np.testing.assert_allclose(propensity, wanted[logs.action], rtol=1e-4)
    assert (action[:200] != action[2**14 :][:200]).any()


def test_a_column_of_lists_is_read_as_the_readers_read_it():
    frame = pd.DataFrame({"x": [[1.0, 2.0], None, [5.0, 4.0]], "y": [3, 3, 0]})
    logs = ocb.Logs(context=frame, action=[0] * 3, reward=[0] * 3, propensity=1, n_actions=1)
    read = ocb.read_logs(frame.assign(action=0, reward=0), propensity=1, context="all")
    assert logs.columns == read.columns == ("x[0]", "x[1]", "y")
    np.testing.assert_array_equal(logs.context, read.context)
    policy = ocb.policies.Greedy(identity(3), encoder=Encoding.fit(logs[::2], standardise=False).encoder)
    assert policy.act(pl.from_pandas(frame[::2])).action.tolist() == [2, 0]
    assert policy.act({"y": 0, "x": [1, 2]}).action == 1
    with pytest.raises(ValueError, match="lists of 2"):
        policy.act({"y": 0, "x": [1]})


def test_a_null_among_arrows_integer_categories_is_missing():
    table = pa.Table.from_pandas(pd.DataFrame({"shop": pd.Categorical([10, 20, None])}))
    logs = ocb.Logs(context=table, action=[0] * 3, reward=[0] * 3, propensity=1, n_actions=1)
    np.testing.assert_array_equal(logs.context[:, 0], [10, 20, np.nan])


def test_a_labelled_mask_is_matched_by_name_or_refused():
    row, mask = FRAME.iloc[1], {"coupon": True, "none": False, "email": False}
    assert POLICY.act(row, eligible=pd.Series(mask)).action == "coupon"
    assert POLICY.act(row, eligible=pd.Series(list(mask.values()))).action == "none"
    with pytest.raises(ValueError, match="eligible has the columns 'Coupon'"):
        POLICY.act(row, eligible=pd.DataFrame([mask]).rename(columns=str.title))


def test_new_candidates_never_get_the_names_of_the_logged_actions():
    dearest = ocb.policies.Greedy(lambda x, features: features[..., 0], encoder=POLICY.encoder)
    row, prices = FRAME.iloc[1], pd.DataFrame({"price": [9.0, 1, 2]}, index=["coupon", "none", "email"])
    assert dearest.act(row, action_features=prices).action.tolist() == ["coupon"]
    for others in (prices.to_numpy(), prices.set_axis(["x", "y", "z"])):
        assert dearest.act(row, action_features=others).action.tolist() == [0]


def test_an_encoder_is_served_at_the_precision_at_which_it_is_certified():
    precisions = []

    def encoder(rows):
        precisions.append(jax.config.jax_default_matmul_precision)
        return jax.numpy.asarray(rows, float)

    ocb.policies.Greedy(identity(5), encoder=jax.tree_util.Partial(encoder)).act(np.arange(5))
    assert precisions[-1] == "highest"


def test_a_frame_of_action_features_gives_its_labels_too():
    items = pd.DataFrame({"price": [1.0, 5, 3], "brand": pd.Categorical([7, 7, 9]), "stock": [9, 0, 0]})
    logs = ocb.Logs(action=[0, 1, 2], reward=[0] * 3, propensity=1 / 3, action_features=items)
    assert (logs.action_columns, logs._categorical) == (("price", "brand", "stock"), ("brand",))
    encoder = Encoding.fit(logs, standardise=False).actions
    dearest = ocb.policies.Greedy(lambda x, features: features[..., 0], action_encoder=encoder)
    assert dearest.act(np.zeros((1, 0)), action_features=items[["stock", "brand", "price"]]).action == 1


def test_a_slip_among_a_frames_numbers_is_refused():
    given = {"action": [0] * 1000, "reward": [0] * 1000, "propensity": 1, "n_actions": 1}
    frame = pd.DataFrame({"age": [*map(str, range(31, 1030)), "?"]})
    with pytest.raises(ValueError, match=r"'age' holds mostly numbers, but row 999 is '\?'"):
        ocb.Logs(context=frame, **given)
    assert ocb.Logs(context=frame.astype("category"), **given).context[0] == 31
    with pytest.raises(ValueError, match="2-dimensional"):
        ocb.Logs(context=pd.Series([1, 2, 3], index=[7, 3, 5]), **given)


def test_an_empty_list_of_rows_gets_no_actions():
    assert POLICY.act([]).action.shape == (0,)


def test_only_the_same_seed_repeats_the_draws():
    first, second, *others = (POLICY.act(FRAME, seed=seed).action for seed in (5, 5, 6, None, None))
    assert (first == second).all()
    assert len({tuple(each) for each in (first, *others)}) == 4


def test_batches_of_any_size_share_a_few_programs(compilations):
    policy = ocb.policies.Greedy(identity(5))
    rows = RNG.normal(size=(199, 5))
    for size in range(200):
        np.testing.assert_array_equal(policy.act(rows[:size]).action, rows[:size].argmax(axis=1))
    assert len(compilations) <= 10


def test_a_model_that_is_changed_in_place_is_served_as_it_now_is():
    policy = ocb.policies.Greedy(identity(5))
    assert policy.act(np.arange(5)).action == 4
    policy.model.kernel[...] = -jax.numpy.eye(5)
    assert policy.act(np.arange(5)).action == 0
    policy.model.kernel = identity(5).kernel
    assert policy.act(np.arange(5)).action == 4


def test_a_new_category_is_named_in_a_warning():
    row = {"age": 30, "city": "Olso", "shop": LONG}
    with pytest.warns(UserWarning, match="'city'.*never seen.*'Olso'"):
        POLICY.act(row)
    with pytest.warns(UserWarning, match=f"'shop'.*{LONG + 2}"):
        POLICY.probs(FRAME.assign(shop=LONG + 2))
    assert POLICY.act(row | {"city": None}).propensity > 0


@pytest.mark.parametrize("model", [identity(3), lambda x: x], ids=["module", "function"])
def test_slates_keep_to_what_is_eligible_with_a_propensity_for_each_slot(model):
    policy = ocb.policies.InSpace(model, space=ocb.spaces.Slates(n_items=3, size=3))
    action, propensity = policy.act(np.log([1, 5, 3]), eligible=[True, False, True], seed=0)
    assert action.tolist() in ([[0, 2, -1]], [[2, 0, -1]])
    np.testing.assert_allclose(propensity, [[0.75 if action[0, 0] else 0.25, 1, 1]], rtol=1e-5)


def test_labels_catalogues_and_action_features_are_served():
    action, propensity = ocb.policies.Factorised(identity(3)).act([50, -50, 0])
    assert (action[0, :2].tolist(), propensity) == ([1, 0], pytest.approx([0.5]))
    recommender = ocb.policies.TwoTower(lambda x: x, ocb.retrieval.ExactIndex.build(np.eye(3)))
    assert ocb.policies.Shortlist(recommender, n_actions=3).act(np.eye(3)[[2, 0]]).action.tolist() == [2, 0]
    pairs = ocb.policies.Greedy(lambda x, features: x * features[..., 0])
    assert pairs.act([[1], [-1]], action_features=[[1], [3], [0]]).action.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("policy", "context", "message"),
    [
        (POLICY, {"age": 3, "shop": LONG}, "no column 'city'"),
        (POLICY, {"age": "old", "city": "Oslo", "shop": LONG}, "'age' holds text"),
        (POLICY, {"age": [1, 2], "city": ["Oslo"], "shop": [LONG]}, "'city' has 1 rows"),
        (ocb.policies.Greedy(identity(5)), {"age": 3}, "no column names"),
        (ocb.policies.Softmax(lambda x: x * 1e30), [[0, 1], [1e30, 1e30]], "overflow on row 1"),
    ],
)
def test_a_bad_row_is_refused(policy, context, message):
    with pytest.raises(ValueError, match=message):
        policy.act(context)
