"""`learn_recommender` and its stages."""

from ocbjax.learners.recommender._items import ItemTraining
from ocbjax.learners.recommender._learn import LearnedRecommender, learn_recommender
from ocbjax.learners.recommender._towers import Tower, default_learning_rate

__all__ = ["ItemTraining", "LearnedRecommender", "Tower", "default_learning_rate", "learn_recommender"]
