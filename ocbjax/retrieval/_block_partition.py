"""Grouping items into blocks of similar norm and direction, on the host."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ocbjax.retrieval._recall import Vectors

BLOCK = 128

_FIRST_BAND = 8 * BLOCK
_BAND_NORM_RATIO = 1.3
# A cell wastes less than one block on padding, so this holds the waste under a third.
_ITEMS_PER_CELL = 3 * BLOCK
_SAMPLES_PER_CELL = 48
_KMEANS_ROUNDS = 8
_MOST_CENTRES_TO_SCAN = 2048
_SIGNPOSTS_EACH = 8

Ids = NDArray[np.intp]


def partition(embeddings: Vectors, norms: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.int32]:
    """Item ids [blocks, BLOCK], padded with -1. Bands of larger norm come first."""
    blocks = []
    for band in _norm_bands(norms):
        directions = embeddings.take(band, axis=0)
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
    count = len(directions) // _ITEMS_PER_CELL
    if count < 2:
        return [np.arange(len(directions))]
    sample = directions[rng.choice(len(directions), count * _SAMPLES_PER_CELL, replace=False)]
    return [members for members in _members(_nearest(directions, _k_means(sample, count))) if len(members)]


def _k_means(points: Vectors, count: int) -> Vectors:
    """Spherical k-means, from the first points."""
    centres, ones = points[:count], np.ones(len(points), np.float32)
    for _ in range(_KMEANS_ROUNDS):
        places = _nearest(points, centres), np.arange(len(points))
        sums = sparse.csr_array((ones, places), shape=(count, len(points))) @ points
        lengths = np.linalg.norm(sums, axis=1, keepdims=True)
        centres = np.divide(sums, lengths, out=centres.copy(), where=lengths > 0)
    return centres


def _nearest(points: Vectors, centres: Vectors) -> Ids:
    """Each point's nearest centre, at a cost that grows with the root of their number.

    Many centres are summarised by fewer signposts. A point meets only the centres that share one of its
    nearest signposts. Listing each centre under one alone, as a tree does, would scatter tight clusters.
    """
    if len(centres) <= _MOST_CENTRES_TO_SCAN:
        return _best(points, centres, 1)[:, 0]
    signposts = _k_means(centres, round(_SIGNPOSTS_EACH * len(centres) ** 0.5 / 2))
    listed, visitors = (_members(_best(some, signposts, _SIGNPOSTS_EACH)) for some in (centres, points))
    nearest, highest = np.zeros(len(points), np.intp), np.full(len(points), -np.inf, np.float32)
    for options, everyone in zip(listed, visitors, strict=False):
        for start in range(0, len(everyone) if len(options) else 0, 4096):
            rows = everyone[start : start + 4096]
            scores = points[rows] @ centres[options].T
            choice = scores.argmax(axis=1)
            score = scores[np.arange(len(rows)), choice]
            better = score > highest[rows]
            nearest[rows[better]], highest[rows[better]] = options[choice[better]], score[better]
    return nearest


def _best(points: Vectors, centres: Vectors, count: int) -> Ids:
    """The nearest `count` centres of each point."""
    best = np.empty((len(points), count), np.intp)
    for start in range(0, len(points), 512):
        scores = points[start : start + 512] @ centres.T
        for column in best[start : start + 512].T:
            column[:] = scores.argmax(axis=1)
            scores[np.arange(len(scores)), column] = -np.inf
    return best


def _members(labels: Ids) -> list[Ids]:
    """For each label, the rows of labels [n] or [n, m] that have it."""
    flat = labels.ravel()
    rows = np.argsort(flat.astype(np.min_scalar_type(flat.max())), kind="stable") // (
        flat.size // len(labels)
    )
    return np.split(rows, np.cumsum(np.bincount(flat))[:-1])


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
