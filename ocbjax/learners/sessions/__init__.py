"""Learning item embeddings and a recommender from histories alone."""

from ocbjax.learners.sessions._learn import LearnedFromSessions, learn_from_sessions

__all__ = ["LearnedFromSessions", "learn_from_sessions"]
