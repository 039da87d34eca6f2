"""Tasks: bandit logs from labelled examples, recommendation from interactions, and a simulator."""

from ocbjax.datasets._recogym import ABTest, RecoGym, session_popularity
from ocbjax.datasets._session_task import SessionTask, Users, session_task
from ocbjax.datasets._supervised import (
    checked_examples as checked_examples,
    hamming_loss,
    multilabel_to_bandit,
    supervised_to_bandit,
    true_value,
)

__all__ = [
    "ABTest",
    "RecoGym",
    "SessionTask",
    "Users",
    "hamming_loss",
    "multilabel_to_bandit",
    "session_popularity",
    "session_task",
    "supervised_to_bandit",
    "true_value",
]
