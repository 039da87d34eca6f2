"""What logs say about a fixed policy. `certify`, `evaluate` and `select` are one fold over their chunks."""

from ocbjax.evaluation._certify import certify, column_notes
from ocbjax.evaluation._evaluate import evaluate
from ocbjax.evaluation._overlap import Overlap
from ocbjax.evaluation._report import Report
from ocbjax.evaluation._reward_model import fit_reward_model
from ocbjax.evaluation._select import Selected, select
from ocbjax.evaluation._targets import Target, TargetOnLogs, importance_weights

__all__ = [
    "Overlap",
    "Report",
    "Selected",
    "Target",
    "TargetOnLogs",
    "certify",
    "column_notes",
    "evaluate",
    "fit_reward_model",
    "importance_weights",
    "select",
]
