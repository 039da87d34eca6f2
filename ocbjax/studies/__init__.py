"""Estimators and learners, compared on many logs from an environment whose values are known."""

from ocbjax.studies._study import study
from ocbjax.studies._table import Study

__all__ = ["Study", "study"]
