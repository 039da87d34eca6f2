"""Every real-valued setting of every objective may be traced."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import play

import ocbjax as ocb
from ocbjax import objectives as obj

RNG, KEY, VALUES = np.random.default_rng(0), jax.random.key(0), np.float32([0.125, 0.375])
CONTEXT, KERNEL, ITEMS = (RNG.normal(size=shape).astype(np.float32) for shape in [(40, 2), (2, 3), (9, 3)])
LOGGER = RNG.dirichlet([5, 5, 5], 40)
BATCH = play(RNG, CONTEXT, np.full((40, 3), 0.5), LOGGER, logging_probs=LOGGER).batch()
INDEX = ocb.retrieval.ExactIndex.build(ITEMS)
REWARD = ocb.Reward.from_relevant(RNG.integers(9, size=(40, 1)))
OTHERS = {
    "objective": obj.IPS(),
    "temperature": 1.0,
    "bandwidth": 1.0,
    "clusters": [0, 0, 1],
    "embeddings": np.eye(3) / 3,
    "head": 3,
}
SETTINGS = [
    (kind, field.name)
    for kind in (getattr(obj, name) for name in obj.__all__)
    if dataclasses.is_dataclass(kind) and kind is not obj.Declaration
    for field in dataclasses.fields(kind)
    if field.type | float == field.type  # float, alone or in a union
]
each_setting = pytest.mark.parametrize(("kind", "name"), SETTINGS)


def made(kind, name, value):
    fields = {field.name for field in dataclasses.fields(kind)}
    return kind(**{key: given for key, given in OTHERS.items() if key in fields} | {name: value})


def linear(kernel):
    return jax.tree_util.Partial(lambda kernel, context: context @ kernel, kernel)


def value_and_gradient(objective):
    def loss(kernel):
        if isinstance(objective, obj.Gradient):
            return objective.surrogate(CONTEXT @ kernel, REWARD, embeddings=ITEMS, index=INDEX, key=KEY).sum()
        model = linear(kernel)
        other = jax.tree.map(lambda _: jnp.asarray(KERNEL[::-1]), model)
        fixed = obj.Fixed(reward_model=lambda x: jax.nn.sigmoid(other(x)), logger=other, anchor=other)
        params = objective.init(model, BATCH, fixed) if isinstance(objective, obj.DRODual) else model
        return objective(params, BATCH, KEY, fixed)[0]

    value, gradient = jax.value_and_grad(loss)(jnp.asarray(KERNEL))
    return jnp.append(gradient, value)


def check_sweep(make):
    swept = jax.jit(jax.vmap(lambda value: value_and_gradient(make(value))))(VALUES)
    alone = jax.jit(lambda: [value_and_gradient(make(float(value))) for value in VALUES])()
    np.testing.assert_allclose(swept, alone, rtol=1e-3, atol=1e-5, equal_nan=False)
    assert not np.allclose(*swept)


@each_setting
def test_a_traced_setting_gives_what_its_values_do(kind, name):
    check_sweep(lambda value: made(kind, name, value))


def test_nested_settings_are_traced_together():
    def make(value):
        estimate = obj.DoublyRobust(clip=4 * value, weight=lambda w: ocb.weights.shrink(w, 10 * value))
        return obj.KLPenalty(obj.DRO(estimate, delta=value), strength=value)

    check_sweep(make)


@each_setting
def test_a_plain_setting_is_still_checked_and_hashed(kind, name):
    for bad in (-1.0, np.nan, jnp.array(-1.0)):
        with pytest.raises(ValueError, match=name):
            made(kind, name, bad)
    with pytest.raises(ValueError, match=name):
        jax.eval_shape(lambda values: made(kind, name, values), VALUES)
    equal = {made(kind, name, 0.25), made(kind, name, jnp.array(0.25))}
    holds_arrays = kind in (obj.MIPS, obj.OffCEM, obj.PolicyConvolution)
    assert len(equal) == (2 if holds_arrays else 1)
