"""Item embeddings from a truncated SVD of the interactions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_POWER_ITERATIONS = 4
# In float32, a singular value below this share of the largest cannot be told from rounding.
_RANK_TOLERANCE = 1e-4


def svd_embeddings(matrix: Any, dim: int, seed: int) -> NDArray[np.float32]:
    """The leading right singular vectors [items, dim] of a CSR matrix, by a randomised SVD.

    Columns beyond the matrix's rank are 0, as are the rows of items that it lacks.
    """
    from sklearn.utils.extmath import randomized_svd

    # Without the empty columns, even the random draws do not depend on items that only others have.
    used = np.flatnonzero(np.bincount(matrix.indices))
    _, values, axes = randomized_svd(
        matrix[:, used],
        min(dim, matrix.shape[0], len(used)),
        n_iter=_POWER_ITERATIONS,  # pyright: ignore[reportArgumentType]
        random_state=seed,
    )
    rank = np.count_nonzero(values > _RANK_TOLERANCE * values[0])
    embeddings = np.zeros((matrix.shape[1], dim), np.float32)
    embeddings[used, :rank] = axes[:rank].T
    return embeddings
