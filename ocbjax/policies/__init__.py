"""Policies: frozen models, each with its way of acting."""

from ocbjax.policies._certifiable import Certifiable as Certifiable
from ocbjax.policies._gaussian import LIG, MixedLogit
from ocbjax.policies._rules import Factorised, Greedy, GreedyFactorised, InSpace, Softmax
from ocbjax.policies._rules import policy_in as policy_in
from ocbjax.policies._rules import require_space as require_space
from ocbjax.policies._scoring import Policy
from ocbjax.policies._scoring import ScoringPolicy as ScoringPolicy
from ocbjax.policies._session_recommender import SessionRecommender
from ocbjax.policies._shortlist import Shortlist
from ocbjax.policies._two_tower import TwoTower

__all__ = [
    "LIG",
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
