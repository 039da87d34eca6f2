"""Tasks made from other data: bandit logs from labelled examples, and recommendation from interactions."""

from ocbjax.datasets._session_task import SessionTask, Users, session_task
from ocbjax.datasets._supervised import hamming_loss, multilabel_to_bandit, supervised_to_bandit, true_value

__all__ = [
    "SessionTask",
    "Users",
    "hamming_loss",
    "multilabel_to_bandit",
    "session_task",
    "supervised_to_bandit",
    "true_value",
]
