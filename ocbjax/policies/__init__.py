"""Policies: frozen models, each with its way of acting."""

from ocbjax.policies._acting import Decision
from ocbjax.policies._certifiable import Certifiable as Certifiable
from ocbjax.policies._gaussian import LIG, GaussianPolicy as GaussianPolicy, MixedLogit
from ocbjax.policies._rules import (
    Factorised,
    Greedy,
    GreedyFactorised,
    InSpace,
    Softmax,
    policy_in as policy_in,
    require_space as require_space,
)
from ocbjax.policies._scoring import Policy, ScoringPolicy as ScoringPolicy
from ocbjax.policies._server import Server as Server
from ocbjax.policies._serving import (
    Model as Model,
    action_columns_of as action_columns_of,
    candidates_of as candidates_of,
    features_of as features_of,
    run as run,
)
from ocbjax.policies._session_recommender import SessionRecommender, unit as unit
from ocbjax.policies._shortlist import Shortlist
from ocbjax.policies._two_tower import TwoTower, checked_exclusions as checked_exclusions

__all__ = [
    "LIG",
    "Decision",
    "Factorised",
    "Greedy",
    "GreedyFactorised",
    "InSpace",
    "MixedLogit",
    "Policy",
    "SessionRecommender",
    "Shortlist",
    "Softmax",
    "TwoTower",
]
