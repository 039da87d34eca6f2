"""Problems on which any policy's value is known exactly, for `study`.

An environment is any record with the two methods of `Population`: `sample` and `value`.
"""

from ocbjax.environments._population import Population
from ocbjax.environments._problems import classification, embedded, slates, synthetic

__all__ = ["Population", "classification", "embedded", "slates", "synthetic"]
