"""Everything that a file can hold, under the names that files use for good.

When a class or an attribute is renamed, change only the code's side here. A new field needs a default in
`build` under which old files act as they did. A new kind needs a file in `tests/io/format1_later`.
"""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any

import jax

from ocbjax import models, policies, retrieval
from ocbjax._columns import Column, Schema, TableEncoder
from ocbjax._scaling import Standardiser, Whitener, ZScores
from ocbjax.certificate import Certificate
from ocbjax.io import _saved_indexes as indexes
from ocbjax.io import _saved_modules as modules
from ocbjax.learners.pac_bayes._features import Features
from ocbjax.learners.shortlist._learner import _NO_FEATURES
from ocbjax.models._blob import _log_wins
from ocbjax.models._clicks import Basis, ClickPosterior
from ocbjax.models._encoder import SessionEncoder
from ocbjax.models._scorers import QueryTower
from ocbjax.objectives._reward_model import RewardModel
from ocbjax.organic import Items
from ocbjax.retrieval._codes import Codes
from ocbjax.retrieval._fast_scan import FastScanIndex
from ocbjax.retrieval._graph_planning import Effort
from ocbjax.retrieval._planning import Plan


@dataclasses.dataclass(frozen=True)
class Kind:
    """How one kind of object is taken apart and put together.

    Attributes:
        source: its exact class, since a subclass may act differently; or the function of a `Partial`.
        fields: each field's name in files, and how to get it from the object.
        build: makes the object from those fields, given as keywords.
    """

    source: Any
    fields: dict[str, Callable[[Any], Any]]
    build: Callable[..., Any]


def name_of(value: Any) -> str | None:
    """The kind of `value`, if it is built in."""
    source = value.func if isinstance(value, jax.tree_util.Partial) else type(value)
    return _NAMES.get(id(source))


def _kind(source: type, same: str, build: Callable[..., Any] | None = None, /, **others: Any) -> Kind:
    """`same` lists the fields named as their attributes are. `others` give an attribute or a getter."""
    places = {name: name for name in same.split()} | others
    getters = {
        name: place if callable(place) else operator.attrgetter(place) for name, place in places.items()
    }

    def construct(**fields: Any) -> Any:
        return source(**{places[name]: value for name, value in fields.items()})

    return Kind(source, getters, build or construct)


def _graph_kind(source: type) -> Kind:
    return _kind(
        source,
        "",
        lambda **fields: indexes.graph_index(source, **fields),
        items="_items",
        ids="_ids",
        recall="_recall",
        efforts="_efforts",
        beam="_beam",
        target_recall="_target",
        graph=indexes.graph_settings,
    )


KINDS = {
    "certificate": _kind(Certificate, "value improvement delta bound rows logger_value group_limit notes"),
    # Policies
    "softmax": _kind(policies.Softmax, "model explore encoder"),
    "greedy": _kind(policies.Greedy, "model explore encoder"),
    "factorised": _kind(policies.Factorised, "model explore encoder"),
    "greedy_factorised": _kind(policies.GreedyFactorised, "model explore encoder"),
    "lig": _kind(policies.LIG, "model explore encoder"),
    "mixed_logit": _kind(policies.MixedLogit, "model explore encoder"),
    "shortlist": _kind(policies.Shortlist, "recommender n_actions size temperature explore"),
    "two_tower": _kind(policies.TwoTower, "tower index encoder"),
    "session_recommender": _kind(policies.SessionRecommender, "embeddings index"),
    # Scorers and towers
    "linear": _kind(models.Linear, "kernel bias", modules.linear),
    "mlp": _kind(
        models.MLP,
        "linear output",
        modules.mlp,
        kernels=lambda mlp: [layer.kernel for layer in mlp.layers],
        biases=lambda mlp: [layer.bias for layer in mlp.layers],
    ),
    "gaussian": _kind(models.Gaussian, "mean log_scale tilt", modules.gaussian),
    "query_tower": _kind(QueryTower, "kernel network", modules.query_tower),
    "reward_model": _kind(
        RewardModel,
        "",
        models="_models",
        encoder="_encoder",
        fold="_fold",
        digest="_digest",
        fingerprint="_fingerprint",
        reward_range="_reward_range",
        multi_label="_multi_label",
    ),
    # Encoders
    "z_scores": _kind(ZScores, "centre scale fragile"),
    "standardiser": _kind(Standardiser, "z_scores"),
    "whitener": _kind(Whitener, "z_scores mixing"),
    "prior_features": _kind(Features, "scaler scorer"),
    "no_features": Kind(_NO_FEATURES.func, {}, lambda: _NO_FEATURES),
    "table_encoder": _kind(TableEncoder, "scaler schema"),
    "schema": _kind(Schema, "columns action_names"),
    "column": _kind(Column, "name fill categories flagged", type="kind"),
    # Indexes
    "exact_index": _kind(retrieval.ExactIndex, "", items="_items"),
    "block_index": _kind(
        retrieval.BlockIndex,
        "",
        indexes.block_index,
        items="_blocks.items",
        ids="_blocks.ids",
        slots="_blocks.slot_of",
        mean="_blocks.mean",
        variance="_blocks.variance",
        codes="_blocks.codes",
        recall="_recall",
        plans="_plans",
        target_recall="_target",
    ),
    "block_plan": _kind(Plan, "shared probes reach kept depth floor"),
    "block_codes": _kind(Codes, "step unit sizes", items="values"),
    "fast_scan_index": _kind(
        FastScanIndex,
        "",
        indexes.fast_scan_index,
        items="_items",
        seed="_seed",
        target_recall="_target",
        spare="_spare",
        probes="_probes",
        recall="_recall",
    ),
    "pynndescent_index": _graph_kind(retrieval.PyNNDescentIndex),
    "faiss_index": _graph_kind(retrieval.FaissIndex),
    "graph_effort": _kind(Effort, "scanned asked"),
    "graph_settings": _kind(indexes.GraphSettings, "start neighbours seed"),
    # BLO and BLOB
    "blo": _kind(models.BLO, "items", encoder="_encoder"),
    "organic_items": _kind(Items, "embeddings popularity"),
    "session_encoder": _kind(
        SessionEncoder, "pull centre sharpness shared_sharpness network", modules.session_encoder
    ),
    "blob": _kind(
        models.BLOB, "organic embeddings", posterior="_posterior", basis="_basis", inference="_inference"
    ),
    "click_priors": _kind(models.ClickPriors, "affinity mixing base popularity item_spread"),
    "click_basis": _kind(Basis, "items root"),
    "click_posterior": _kind(
        ClickPosterior,
        "priors weight_mean weight_log_sd zeta_mean zeta_log_sd zeta_column_log_sd item_mean item_log_sd",
        modules.click_posterior,
    ),
    "thompson_wins": Kind(
        _log_wins,
        {"blob": lambda wins: wins.args[0], "keys": lambda wins: wins.args[1]},
        lambda blob, keys: jax.tree_util.Partial(_log_wins, blob, keys),
    ),
}

_NAMES = {id(kind.source): name for name, kind in KINDS.items()}
