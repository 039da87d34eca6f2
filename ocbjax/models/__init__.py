"""What trains: scorers and towers, which are Flax NNX modules, and the Bayesian models BLO and BLOB."""

from ocbjax.models import _saved as _saved  # lists the models' kinds
from ocbjax.models._blo import BLO, device_views as device_views
from ocbjax.models._blob import BLOB
from ocbjax.models._clicks import Basis as Basis, ClickPosterior as ClickPosterior, ClickPriors
from ocbjax.models._clusters import ClusterFirst as ClusterFirst
from ocbjax.models._defaults import (
    check_model as check_model,
    default_models as default_models,
    host_scores as host_scores,
    linear_model as linear_model,
    pairs_model as pairs_model,
    pruned as pruned,
    reads_pairs as reads_pairs,
)
from ocbjax.models._encoder import SessionEncoder as SessionEncoder
from ocbjax.models._pairs import Pairs, WithKnown as WithKnown
from ocbjax.models._predictors import (
    OnHost as OnHost,
    Predictor as Predictor,
    fit_predictor as fit_predictor,
    is_predictor as is_predictor,
)
from ocbjax.models._ranker import Ranker as Ranker
from ocbjax.models._scorers import MLP, Gaussian, Linear, QueryTower as QueryTower

__all__ = ["BLO", "BLOB", "MLP", "ClickPriors", "Gaussian", "Linear", "Pairs"]
