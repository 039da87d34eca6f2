"""The kinds that files hold, apart from the indexes and the models, which list theirs in their own folders.

A new kind needs a file in `tests/io/format1_later`.
"""

from ocbjax import policies
from ocbjax._columns import CellEncoder, Column, Condition, Regions, Schema, TableEncoder
from ocbjax._encoding import ActionEncoder
from ocbjax._kinds import KINDS, Kind, kind as _kind
from ocbjax._scaling import Standardiser, Whitener, ZScores
from ocbjax.certificate import Certificate
from ocbjax.learners import NO_FEATURES, Features
from ocbjax.objectives import RewardModel
from ocbjax.spaces import Slates

KINDS |= {
    "certificate": _kind(
        Certificate,
        "value improvement delta bound rows logger_value group_limit notes faults assumptions baseline per "
        "anytime estimated_gain rows_needed",
    ),
    # Policies
    "softmax": _kind(policies.Softmax, "model explore encoder action_encoder"),
    "greedy": _kind(policies.Greedy, "model explore encoder action_encoder"),
    "factorised": _kind(policies.Factorised, "model explore encoder action_encoder"),
    "greedy_factorised": _kind(policies.GreedyFactorised, "model explore encoder action_encoder"),
    "in_space": _kind(policies.InSpace, "model explore encoder action_encoder space greedy"),
    "slates": _kind(Slates, "n_items size"),
    "lig": _kind(policies.LIG, "model explore encoder action_encoder"),
    "mixed_logit": _kind(policies.MixedLogit, "model explore encoder action_encoder"),
    "shortlist": _kind(policies.Shortlist, "recommender n_actions size temperature explore"),
    "two_tower": _kind(policies.TwoTower, "tower index encoder"),
    "session_recommender": _kind(policies.SessionRecommender, "embeddings index"),
    # Rewards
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
        action_encoder="_action_encoder",
    ),
    # Encoders
    "z_scores": _kind(ZScores, "centre scale fragile"),
    "standardiser": _kind(Standardiser, "z_scores"),
    "whitener": _kind(Whitener, "z_scores mixing"),
    "prior_features": _kind(Features, "scaler scorer network"),
    "no_features": Kind(NO_FEATURES.func, {}, lambda: NO_FEATURES),
    "table_encoder": _kind(TableEncoder, "scaler schema"),
    "cell_encoder": _kind(CellEncoder, "scaler schema"),
    "regions": _kind(Regions, "regions n_features leaves ranked fragile"),
    "condition": _kind(Condition, "column low high categories others missing"),
    "action_encoder": _kind(ActionEncoder, "scaler table schema n_features"),
    "schema": _kind(Schema, "columns action_names"),
    "column": _kind(Column, "name fill categories flagged labels rare", type="kind"),
}
