"""Session completion: from some of a user's items, find the others."""

import dataclasses
import functools
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocbjax import _checks
from ocbjax.datasets._embeddings import svd_embeddings
from ocbjax.datasets._interactions import incidence, read_interactions
from ocbjax.sessions import Sessions

_MOST_PADDING = 2**28  # ids, which is 1 GiB


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Users:
    """Some users of a `SessionTask`. `users[rows]` selects by a slice, positions or a mask.

    Attributes:
        names: [n], as in the interactions.
        contexts: [n, dim], the mean embedding of each user's seen items.
        relevant: [n, m] ids of the hidden items, padded with -1.
    """

    names: NDArray[Any]
    contexts: NDArray[np.float32]
    relevant: NDArray[np.int32]
    _seen: Any

    @property
    def seen(self) -> NDArray[np.int32]:
        """[n, m] ids of the seen items, padded with -1: what `recommend` takes as `exclude`.

        It is built at each use, as wide as the longest history among these users, so one huge
        history widens only the selections that hold it. More than 1 GiB of padding raises.
        """
        longest = int(np.diff(self._seen.indptr).max(initial=0))
        if len(self) * longest - self._seen.nnz > _MOST_PADDING:
            raise ValueError(
                f"seen would pad {len(self)} users to the longest history, of {longest} items: "
                f"take fewer at a time, as in users[:{max(_MOST_PADDING // longest, 1)}].seen"
            )
        return _padded(self._seen)

    def sessions(self, *, hidden: bool = False) -> Sessions:
        """The seen items in order of id, unpadded: what `learn_from_sessions` and its policy take.

        With `hidden`, the hidden items are there too. That is for training, never for users to measure on.
        """
        items = self._seen
        if hidden:
            rows, places = np.nonzero(self.relevant >= 0)
            items = items + incidence(rows, self.relevant[rows, places], items.shape)
        spans = np.column_stack([items.indptr[:-1], items.indptr[1:]]).astype(np.intp)
        return Sessions._over(items.indices.astype(np.int32), spans, items.shape[1])

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, rows: Any) -> "Users":
        rows = rows if isinstance(rows, slice) else np.atleast_1d(np.arange(len(self))[rows])
        return Users(self.names[rows], self.contexts[rows], self.relevant[rows], self._seen[rows])

    def __repr__(self) -> str:
        return f"Users(rows={len(self)})"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SessionTask:
    """The result of `session_task`. An item's id is its row in `embeddings`.

    Attributes:
        embeddings: [items, dim], fitted on the training users' seen items alone.
        train: the users to learn from.
        test: the users to measure on.
        item_names: [items], the name that each id has in the interactions.
        cold_items: the names of the items that no training user has seen. Their embeddings are 0.
        skipped_users: the names of the users with fewer than two items, who are in neither group.
    """

    embeddings: NDArray[np.float32]
    train: Users
    test: Users
    item_names: NDArray[Any]
    cold_items: NDArray[Any]
    skipped_users: NDArray[Any]

    def new_users(self, histories: Iterable[Iterable[Any]]) -> Users:
        """Users to serve, from a list of item names for each. All their items are seen, and none hidden.

        They are named by position. An empty history raises, and so does a name outside `item_names`.
        """
        if isinstance(histories, Mapping) or not isinstance(histories, Iterable):
            raise ValueError(f"histories must be a list of lists of items, got a {type(histories).__name__}")
        ids = [self._history_ids(row, history) for row, history in enumerate(histories)]
        rows = np.repeat(np.arange(len(ids)), [len(history) for history in ids])
        columns = np.array([item for history in ids for item in history], np.int32)
        seen = incidence(rows, columns, (len(ids), len(self.embeddings)))
        nothing = np.empty((len(ids), 0), np.int32)
        return Users(np.arange(len(ids)), _means(seen, self.embeddings), nothing, seen)

    def _history_ids(self, row: int, history: Any) -> list[int]:
        names = history.tolist() if hasattr(history, "tolist") else history
        if isinstance(names, str | bytes) or not isinstance(names, Iterable):
            raise ValueError(f"histories must hold a list of items for each user, but row {row} is {names!r}")
        ids = []
        for name in names:
            try:
                ids.append(self._item_ids[name])
            except (KeyError, TypeError):
                raise ValueError(f"row {row} of histories has {name!r}, which is not in item_names") from None
        if not ids:
            raise ValueError(f"row {row} of histories has no items, so it has no mean embedding")
        return ids

    @functools.cached_property
    def _item_ids(self) -> dict[Any, int]:
        return {name: i for i, name in enumerate(self.item_names.tolist())}

    def __repr__(self) -> str:
        items, dim = self.embeddings.shape
        return (
            f"SessionTask(train={len(self.train)}, test={len(self.test)}, items={items}, dim={dim}, "
            f"cold_items={len(self.cold_items)}, skipped_users={len(self.skipped_users)})"
        )


def session_task(
    interactions: Any,
    *,
    dim: int = 64,
    test_fraction: float = 0.1,
    max_hidden: int = 50,
    time: Any = None,
    seed: int = 0,
) -> SessionTask:
    """Make interactions a task for a recommender: from a user's seen items, find the hidden ones.

    Users are split into train and test, and each user's items into seen and hidden: at random, or by
    `time`. With X ~ U S V' the randomised, truncated SVD of the 0/1 matrix of the training users' seen
    items, the embeddings are V [items, dim], and a context is the mean of V's rows over the seen items.
    No hidden pair enters X. Source: Sakhi (2023), chapters 7 and 8.

    Users with fewer than two items cannot be split: they go to `skipped_users`, with a warning. Items
    that no training user has seen stay in the catalogue and in `relevant`, with embeddings of 0.

    Args:
        interactions: (user, item) pairs, as an [n, 2] array, list or data frame of integers or text,
            in which repeats count once. Or a SciPy sparse matrix [users, items], in which a positive
            entry is one interaction and a stored 0 is none. Missing and negative entries raise.
        dim: the width of the embeddings, at most the rank of the training users' interactions.
            Columns beyond the rank of X are 0.
        test_fraction: the share of the users to test on. 0 trains on all of them.
        max_hidden: half of a user's items are hidden, rounded up, but no more than this. The rest are seen.
        time: [n] numbers or dates, one for each pair; a repeated pair has its earliest. Each user's latest
            items are then the hidden ones, and the test users are those whose hidden items begin last.
            So nothing in X is later than any hidden item of a test user. The training users' hidden
            items may be later: there is no one date that parts all training from all testing.
        seed: fixes both splits, or with `time` their ties, and the SVD.

    >>> pairs = [(user, f"film {(user + step) % 9}") for user in range(20) for step in range(4)]
    >>> session_task(pairs, dim=3)
    SessionTask(train=18, test=2, items=9, dim=3, cold_items=0, skipped_users=0)
    """
    dim, max_hidden = _checks.count("dim", dim), _checks.count("max_hidden", max_hidden)
    if not 0 <= test_fraction < 1:
        raise ValueError(f"test_fraction must be in [0, 1), got {test_fraction!r}")
    rng = np.random.default_rng(_checks.seed(seed))
    matrix, user_names, item_names, times = read_interactions(interactions, time)

    splittable = np.diff(matrix.indptr) >= 2
    order = rng.permutation(np.flatnonzero(splittable))
    n_train = len(order) - max(round(test_fraction * len(order)), int(test_fraction > 0))
    if n_train < 1:
        raise ValueError(
            f"no user is left to train on: {len(order)} of {len(user_names)} have two items or more, "
            f"and test_fraction is {test_fraction}"
        )
    svd_seed = int(rng.integers(2**32))
    seen, hidden, begin = _split_items((matrix if times is None else times)[order], max_hidden, rng)
    by_time = np.argsort(begin, kind="stable")
    order, seen, hidden = order[by_time], seen[by_time], hidden[by_time]
    embeddings = svd_embeddings(seen[:n_train], dim, svd_seed)
    if not embeddings[:, -1].any():
        _require_rank(matrix[order[:n_train]], dim, svd_seed)
    users = Users(user_names[order], _means(seen, embeddings), _padded(hidden), seen)
    if not splittable.all():
        warnings.warn(
            f"{len(user_names) - len(order)} of {len(user_names)} users have fewer than two items and are "
            "in neither train nor test: see skipped_users",
            stacklevel=2,
        )
    cold = np.bincount(seen[:n_train].indices, minlength=len(item_names)) == 0
    return SessionTask(
        embeddings, users[:n_train], users[n_train:], item_names, item_names[cold], user_names[~splittable]
    )


def _split_items(times: Any, max_hidden: int, rng: np.random.Generator) -> tuple[Any, Any, NDArray[Any]]:
    """The seen and the hidden entries of each row, and the time of its first hidden one.

    The largest entries are hidden, and ties fall at random, so a 0/1 matrix is split at random.
    """
    counts = np.diff(times.indptr)
    rows = np.repeat(np.arange(len(counts)), counts)
    latest_first = np.lexsort((rng.integers(2**32, size=len(rows)), -times.data, rows))
    items, n_hidden = times.indices[latest_first], np.minimum((counts + 1) // 2, min(max_hidden, len(rows)))
    ends = times.indptr[:-1] + n_hidden
    hide = np.arange(len(rows)) < ends[rows]
    seen, hidden = (incidence(rows[part], items[part], times.shape) for part in (~hide, hide))
    return seen, hidden, times.data[latest_first[ends - 1]]


def _require_rank(training: Any, dim: int, seed: int) -> None:
    """Hiding items can lower the rank by chance, so `dim` is refused only if whole histories lack it too."""
    rank = np.count_nonzero(svd_embeddings(training, dim, seed).any(axis=0))
    if rank < dim:
        raise ValueError(
            f"dim is {dim} but the interactions of the training users ({training.shape[0]} users, "
            f"{len(np.unique(training.indices))} items) have rank {rank}: pass a dim of at most {rank}"
        )


def _means(seen: Any, embeddings: NDArray[np.float32]) -> NDArray[np.float32]:
    return seen @ embeddings / np.diff(seen.indptr).astype(np.float32)[:, None]


def _padded(matrix: Any) -> NDArray[np.int32]:
    counts = np.diff(matrix.indptr)
    ids = np.full((len(counts), counts.max(initial=0)), -1, np.int32)
    ids[np.arange(ids.shape[1]) < counts[:, None]] = matrix.indices
    return ids
