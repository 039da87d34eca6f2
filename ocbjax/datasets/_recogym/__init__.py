"""A simulator of users who view items, see ads and click."""

from ocbjax.datasets._recogym._simulator import ABTest, RecoGym, session_popularity

__all__ = ["ABTest", "RecoGym", "session_popularity"]
