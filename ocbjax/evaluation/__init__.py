"""What logs say about a fixed policy. `certify`, `evaluate` and `select` are one fold over their chunks."""

from ocbjax.evaluation._audit import ESTIMATED, REFUTATION, Audit, refuted_propensities
from ocbjax.evaluation._certify import certified, certify, claims_of, column_notes, rival_upper
from ocbjax.evaluation._claims import Claims, Per, Pilot
from ocbjax.evaluation._evaluate import ESTIMATORS, evaluate
from ocbjax.evaluation._inputs import Baseline, Inputs
from ocbjax.evaluation._marginals import logger_table
from ocbjax.evaluation._matching import OfTheseLogs
from ocbjax.evaluation._overlap import Overlap
from ocbjax.evaluation._predictions import flipped
from ocbjax.evaluation._report import Report
from ocbjax.evaluation._reward_model import fit_reward_model
from ocbjax.evaluation._select import Selected, select
from ocbjax.evaluation._slots import Assume, assumed
from ocbjax.evaluation._targets import Target, TargetOnLogs, importance_weights
from ocbjax.evaluation._watch import watch

__all__ = [
    "ESTIMATED",
    "ESTIMATORS",
    "REFUTATION",
    "Assume",
    "Audit",
    "Baseline",
    "Claims",
    "Inputs",
    "OfTheseLogs",
    "Overlap",
    "Per",
    "Pilot",
    "Report",
    "Selected",
    "Target",
    "TargetOnLogs",
    "assumed",
    "certified",
    "certify",
    "claims_of",
    "column_notes",
    "evaluate",
    "fit_reward_model",
    "flipped",
    "importance_weights",
    "logger_table",
    "refuted_propensities",
    "rival_upper",
    "select",
    "watch",
]
