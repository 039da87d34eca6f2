"""Everything that learns a policy or a recommender."""

from ocbjax.learners._blo import fit_blo
from ocbjax.learners._blob import fit_blob
from ocbjax.learners._holdout import Holdout
from ocbjax.learners._learn import Learned, learn
from ocbjax.learners._potec import POTEC
from ocbjax.learners._protocol import Learner
from ocbjax.learners.pac_bayes import Features, PacBayes
from ocbjax.learners.recommender import ItemTraining, LearnedRecommender, learn_recommender
from ocbjax.learners.sessions import LearnedFromSessions, learn_from_sessions
from ocbjax.learners.shortlist import NO_FEATURES

__all__ = [
    "NO_FEATURES",
    "POTEC",
    "Features",
    "Holdout",
    "ItemTraining",
    "Learned",
    "LearnedFromSessions",
    "LearnedRecommender",
    "Learner",
    "PacBayes",
    "fit_blo",
    "fit_blob",
    "learn",
    "learn_from_sessions",
    "learn_recommender",
]
