"""Grouping items into blocks of similar norm and direction, on the host."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

BLOCK = 128

_FIRST_BAND = 8 * BLOCK
_BAND_NORM_RATIO = 1.3
# A cell wastes less than one block on padding, so this holds the waste under a third.
_ITEMS_PER_CELL = 3 * BLOCK
_MOST_CELLS = 4096
_SAMPLES_PER_CELL = 48
_KMEANS_ROUNDS = 8

Vectors = NDArray[np.float32]
Ids = NDArray[np.intp]


def partition(embeddings: Vectors, norms: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.int32]:
    """Item ids [blocks, BLOCK], padded with -1. Bands of larger norm come first."""
    blocks = []
    for band in _norm_bands(norms):
        directions = embeddings[band]
        directions /= np.where(norms[band] > 0, norms[band], 1).astype(np.float32)[:, None]
        for cell in _cells(directions, rng):
            blocks += [band[block] for block in _halve(directions, cell)]
    ids = np.full((len(blocks), BLOCK), -1, np.int32)
    for row, block in zip(ids, blocks, strict=True):
        row[: len(block)] = block
    return ids


def _norm_bands(norms: NDArray[np.float64]) -> list[Ids]:
    """Cut the items, sorted by falling norm, at doubling ranks, but only where the norm has fallen."""
    order = np.argsort(-norms, kind="stable")
    cuts, rank = [0], _FIRST_BAND
    while 1.25 * rank < len(order):
        # The band's middle stands for its norm, so that a few outliers cause no cut.
        if norms[order[(cuts[-1] + rank) // 2]] > _BAND_NORM_RATIO**0.5 * norms[order[rank]]:
            cuts.append(rank)
        rank *= 2
    return np.split(order, cuts[1:])


def _cells(directions: Vectors, rng: np.random.Generator) -> list[Ids]:
    """Spherical k-means, fitted on a sample."""
    count = min(len(directions) // _ITEMS_PER_CELL, _MOST_CELLS)
    if count < 2:
        return [np.arange(len(directions))]
    sample = directions[rng.choice(len(directions), count * _SAMPLES_PER_CELL, replace=False)]
    centres = sample[:count]
    for _ in range(_KMEANS_ROUNDS):
        sums = np.zeros_like(centres)
        np.add.at(sums, _nearest(sample, centres), sample)
        lengths = np.linalg.norm(sums, axis=1, keepdims=True)
        centres = np.divide(sums, lengths, out=centres.copy(), where=lengths > 0)
    cell = _nearest(directions, centres)
    cells = np.split(np.argsort(cell, kind="stable"), np.cumsum(np.bincount(cell))[:-1])
    return [members for members in cells if len(members)]


def _nearest(directions: Vectors, centres: Vectors) -> Ids:
    starts = range(0, len(directions), 1024)
    return np.concatenate([(directions[i : i + 1024] @ centres.T).argmax(axis=1) for i in starts])


def _halve(directions: Vectors, members: Ids) -> Iterator[Ids]:
    """Split a cell along its principal axis until each part fits a block, using as few as possible."""
    blocks = -(-len(members) // BLOCK)
    if blocks == 1:
        yield members
        return
    centred = directions[members]
    centred -= centred.mean(axis=0)
    along = centred @ centred[0]
    for _ in range(4):
        along = centred @ (along @ centred)
        along /= np.abs(along).max() or 1
    order = members[np.argsort(along, kind="stable")]
    cut = len(members) * (blocks // 2) // blocks
    yield from _halve(directions, order[:cut])
    yield from _halve(directions, order[cut:])
