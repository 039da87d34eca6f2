"""Policies: frozen models, each with its way of acting."""

from ocbjax.policies._factorised import Factorised, GreedyFactorised
from ocbjax.policies._gaussian import LIG, MixedLogit
from ocbjax.policies._scoring import Greedy, Policy, Softmax
from ocbjax.policies._session_recommender import SessionRecommender
from ocbjax.policies._shortlist import Shortlist
from ocbjax.policies._two_tower import TwoTower

__all__ = [
    "LIG",
    "Factorised",
    "Greedy",
    "GreedyFactorised",
    "MixedLogit",
    "Policy",
    "SessionRecommender",
    "Shortlist",
    "Softmax",
    "TwoTower",
]
