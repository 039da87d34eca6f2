"""Offline contextual bandits in JAX: certified policies from logs, and recommenders over millions of items.

The public names are those in this `__all__` and in the `__all__` of each module that it lists.
"""

import importlib.util
import typing

if typing.TYPE_CHECKING:
    from ocbjax import (
        datasets,
        distributions,
        dro,
        environments,
        estimators,
        gradients,
        intervals,
        io,
        metrics,
        models,
        objectives,
        organic,
        pac_bayes,
        plots,
        policies,
        retrieval,
        spaces,
        weights,
    )
    from ocbjax.batch import Batch
    from ocbjax.certificate import Certificate
    from ocbjax.evaluation import Report, Selected, certify, evaluate, fit_reward_model, select, watch
    from ocbjax.events import Events
    from ocbjax.io import load, read_logs, save, stream_logs
    from ocbjax.learners import (
        POTEC,
        Holdout,
        ItemTraining,
        Learned,
        LearnedFromSessions,
        LearnedRecommender,
        Learner,
        PacBayes,
        fit_blo,
        fit_blob,
        learn,
        learn_from_sessions,
        learn_recommender,
    )
    from ocbjax.logs import Logs
    from ocbjax.rewards import Reward
    from ocbjax.sessions import Sessions
    from ocbjax.streams import LogStream
    from ocbjax.studies import Study, study
    from ocbjax.training import Loss, Trained, train

__version__: str

__all__ = [
    "POTEC",
    "Batch",
    "Certificate",
    "Events",
    "Holdout",
    "ItemTraining",
    "Learned",
    "LearnedFromSessions",
    "LearnedRecommender",
    "Learner",
    "LogStream",
    "Logs",
    "Loss",
    "PacBayes",
    "Report",
    "Reward",
    "Selected",
    "Sessions",
    "Study",
    "Trained",
    "certify",
    "datasets",
    "distributions",
    "dro",
    "environments",
    "estimators",
    "evaluate",
    "fit_blo",
    "fit_blob",
    "fit_reward_model",
    "gradients",
    "intervals",
    "io",
    "learn",
    "learn_from_sessions",
    "learn_recommender",
    "load",
    "metrics",
    "models",
    "objectives",
    "organic",
    "pac_bayes",
    "plots",
    "policies",
    "read_logs",
    "retrieval",
    "save",
    "select",
    "spaces",
    "stream_logs",
    "study",
    "train",
    "watch",
    "weights",
]

# Importing JAX takes seconds, in which the command could not answer Ctrl-C. So names load on first use.
_HOMES = "batch certificate events logs rewards sessions streams training evaluation learners io studies"


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not typing.TYPE_CHECKING:

    def __getattr__(name: str) -> typing.Any:
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version(__name__)
        if name.isidentifier() and importlib.util.find_spec(f"{__name__}.{name}"):
            return importlib.import_module(f"{__name__}.{name}")
        for home in _HOMES.split() if name in __all__ else ():
            if name in (names := vars(importlib.import_module(f"{__name__}.{home}"))):
                return globals().setdefault(name, names[name])
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
