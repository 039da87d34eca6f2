"""A scikit-learn style regressor or classifier as a model of each action's reward."""

import dataclasses
from typing import Any, Protocol, TypeGuard

import jax
import numpy as np
from jax.core import Tracer
from numpy.typing import NDArray
from scipy import special

from ocbjax import _checks
from ocbjax._candidates import features_at
from ocbjax._chunks import in_chunks, rows_at_once
from ocbjax._encoding import Encoding
from ocbjax.logs import Logs
from ocbjax.spaces import OneOf

_FEWEST_ROWS = 20  # to fit a model of one action
_MOST_CLASSES = 20
_MOST_MODELS = 1000


class Predictor(Protocol):
    """Such as scikit-learn's `Ridge` or LightGBM's `LGBMClassifier`. It is cloned, and never changed."""

    def fit(self, features: Any, target: Any, /) -> Any: ...

    def predict(self, features: Any, /) -> Any: ...


def is_predictor(model: Any) -> TypeGuard[Predictor]:
    # A function or a module with those methods is already a model of all actions.
    if callable(model) and not isinstance(model, type):
        return False
    return all(callable(getattr(model, method, None)) for method in ("fit", "predict"))


def fit_predictor(
    model: Predictor, logs: Logs, encoding: Encoding, seed: int, *, logits: bool = False
) -> Any:
    """A model from encoded rows to rewards [n, K], or to the `logits` of their place in the rewards' range.

    Each action gets a clone of its own, or a linear one could not let the best action depend on the
    context. With action features, one clone reads them after the context.
    """
    if isinstance(model, type):
        raise ValueError(f"give an instance, such as {model.__name__}(), and not its class")
    if not isinstance(logs.space, OneOf):
        raise ValueError(f"a {type(model).__name__} predicts the reward of one action, not of {logs.space}")
    classes = np.unique(logs.reward) if hasattr(model, "predict_proba") else None
    if classes is not None and len(classes) > _MOST_CLASSES:
        raise ValueError(f"a classifier needs rewards of few values, not {len(classes):,}: use a regressor")

    def fitted(rows: NDArray[np.intp]) -> _Fitted:
        if len(rows) < _FEWEST_ROWS:  # with one more row at the mean, so that luck seldom decides
            return _Fitted(None, None, (logs.reward[rows].sum() + logs.reward.mean()) / (len(rows) + 1))
        own = encoding.applied(logs._take(rows))
        features = np.asarray(own.context.astype(np.float32))
        if own.action_features is not None:
            features = np.column_stack([features, features_at(own.action_features, own.action)])
        return _Fitted.of(model, features, logs.reward[rows], classes, seed)

    limits = logs.reward_range if logits else None
    if encoding.actions is not None:
        return jax.tree_util.Partial(OfPairs((fitted(np.arange(len(logs))),), limits))
    if logs.n_actions > _MOST_MODELS:
        raise ValueError(f"a clone for each of {logs.n_actions:,} actions is too many: give action_features")
    each = tuple(fitted(np.flatnonzero(logs.action == action)) for action in range(logs.n_actions))
    return jax.tree_util.Partial(OfActions(each, limits))


@dataclasses.dataclass(frozen=True, eq=False)
class _Fitted:
    model: Any  # None if there was nothing to learn
    values: NDArray[np.float64] | None  # of a classifier's classes
    mean: float

    @classmethod
    def of(cls, model: Any, features: Any, reward: NDArray[np.float64], classes: Any, seed: int) -> "_Fitted":
        from sklearn.base import clone  # slow to import

        if not (features.shape[1] and np.ptp(reward)):
            return cls(None, None, reward.mean())
        own: Any = clone(model, safe=False)
        options = own.get_params() if hasattr(own, "set_params") else {}
        if unseeded := [name for name in options if name.endswith("random_state") and options[name] is None]:
            own.set_params(**dict.fromkeys(unseeded, seed % 2**31))
        values, target = (None, reward) if classes is None else np.unique(reward, return_inverse=True)
        own.fit(features, target)
        return cls(own, values, reward.mean())

    def __call__(self, features: NDArray[np.float32]) -> NDArray[np.float64]:
        if self.model is None or not len(features):
            return np.full(len(features), self.mean)
        if self.values is not None:
            return self.model.predict_proba(features) @ self.values
        predicted = np.asarray(self.model.predict(features), np.float64).reshape(-1)
        _checks.same_rows("the model's predictions", len(predicted), "its features", len(features))
        return predicted


@dataclasses.dataclass(frozen=True, eq=False)
class OnHost:
    """Fitted clones, which compiled code reaches through a callback."""

    fitted: tuple[_Fitted, ...]
    limits: tuple[float, float] | None

    def _scores(self, rewards: Any, width: int, *inputs: Any) -> Any:
        def on_host(*inputs: Any) -> NDArray[np.float32]:
            predicted = rewards(*(np.asarray(each, np.float32) for each in inputs))
            if self.limits:
                low, high = self.limits
                predicted = special.logit(np.clip((predicted - low) / (high - low), 0, 1)).clip(-30, 30)
            return predicted.astype(np.float32)

        if not any(isinstance(each, Tracer) for each in inputs):
            return on_host(*inputs)
        shape = jax.ShapeDtypeStruct((len(inputs[0]), width), np.float32)
        return jax.pure_callback(on_host, shape, *jax.lax.stop_gradient(inputs), vmap_method="sequential")


class OfActions(OnHost):
    def __call__(self, context: Any) -> Any:
        def rewards(context: NDArray[np.float32]) -> NDArray[np.float64]:
            return np.column_stack([each(context) for each in self.fitted])

        return self._scores(rewards, len(self.fitted), context)


class OfPairs(OnHost):
    def __call__(self, context: Any, action_features: Any) -> Any:
        _, count, width = action_features.shape

        def of_chunk(rows: tuple[NDArray[np.float32], ...]) -> NDArray[np.float64]:
            pairs = np.column_stack([rows[0].repeat(count, axis=0), rows[1].reshape(-1, width)])
            return self.fitted[0](pairs).reshape(-1, count)

        size = 16 * rows_at_once(count * (width + context.shape[1]))
        return self._scores(
            lambda *rows: in_chunks(of_chunk, rows, size, pad=False), count, context, action_features
        )
