"""What trains: scorers and towers, which are Flax NNX modules, and the Bayesian models BLO and BLOB."""

from ocbjax.models import _saved as _saved  # lists the models' kinds
from ocbjax.models._blo import BLO
from ocbjax.models._blob import BLOB
from ocbjax.models._clicks import ClickPriors
from ocbjax.models._defaults import check_model as check_model
from ocbjax.models._defaults import default_models as default_models
from ocbjax.models._scorers import MLP, Gaussian, Linear

__all__ = ["BLO", "BLOB", "MLP", "ClickPriors", "Gaussian", "Linear"]
