"""`BlockIndex` and `retrieval.build` on real embeddings, beside FAISS and ScaNN. Needs the peers."""

import argparse
import bisect
import functools
import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import faiss
import jax
import numpy as np
import scann
from huggingface_hub import hf_hub_download
from measuring import header, row, timed
from safetensors import safe_open

import ocbjax as ocb

MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
RECALL, QUERIES, ROUNDS = 0.95, 1024, 7
CASES = ((512, 10), (32, 10), (32, 256))
PROBES = np.unique(np.geomspace(8, 1024, 100).astype(int)).tolist()

Search = Callable[[np.ndarray, int], Any]


class Contender(NamedTuple):
    """`settings(k)` gives families of searches. Within a family, each is slower and finds more."""

    name: str
    settings: Callable[[int], list[list[Search]]]
    build_seconds: float
    size: int


def words(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    task = np.load(folder / "words.npz")
    return task["embeddings"], task["queries"]


def tokens(_: Path) -> tuple[np.ndarray, np.ndarray]:
    """A language model's input embeddings, whose norms differ. Some rows are left out to be the queries."""
    with safe_open(hf_hub_download(MODEL, "model.safetensors"), "np") as file:
        table = file.get_tensor("embeddings.word_embeddings.weight")
    order = np.random.default_rng(0).permutation(len(table))
    return table[np.sort(order[QUERIES:])], table[order[:QUERIES]]


def fast_scan(items: np.ndarray) -> Contender:
    def build() -> faiss.Index:
        dim = items.shape[1]
        index = faiss.index_factory(dim, f"IVF1024,PQ{dim // 2}x4fs,RFlat", faiss.METRIC_INNER_PRODUCT)
        index.train(items)
        index.add(items)
        return index

    def search(factor: int, probes: int, queries: np.ndarray, k: int) -> np.ndarray:
        faiss.extract_index_ivf(index).nprobe, index.k_factor = probes, factor
        return index.search(queries, k)[1]

    def settings(k: int) -> list[list[Search]]:
        factors = (6, 8, 12, 16, 24, 32) if k < 100 else (3, 4, 6, 8)
        return [[functools.partial(search, factor, probes) for probes in PROBES] for factor in factors]

    index, seconds = timed(build)
    return Contender("FAISS fast scan", settings, seconds, faiss.serialize_index(index).nbytes)


def anisotropic(items: np.ndarray) -> Contender:
    def search(factor: int, probes: int, queries: np.ndarray, k: int) -> np.ndarray:
        return index.search_batched_parallel(queries, k, factor * k, probes, batch_size=len(queries) // 2)[0]

    def settings(k: int) -> list[list[Search]]:
        factors = (4, 8, 16) if k < 100 else (2, 4)
        return [[functools.partial(search, factor, probes) for probes in PROBES] for factor in factors]

    builder = scann.scann_ops_pybind.builder(items, 10, "dot_product").tree(1024, 100, 100_000)
    index, seconds = timed(builder.score_ah(2, anisotropic_quantization_threshold=0.2).reorder(100).build)
    with tempfile.TemporaryDirectory() as folder:
        index.serialize(folder)
        return Contender(
            "ScaNN", settings, seconds, sum(path.stat().st_size for path in Path(folder).iterdir())
        )


def ours(name: str, build: Callable[..., Any], items: np.ndarray) -> Contender:
    """One setting: what the index chose for this recall, with no sight of the queries."""
    index, seconds = timed(build, items)
    own = getattr(index, "_faiss", None)
    size = faiss.serialize_index(own).nbytes if own else sum(leaf.nbytes for leaf in jax.tree.leaves(index))
    name = name if name.strip("`") == type(index).__name__ else f"{name}: {type(index).__name__}"
    return Contender(name, lambda _: [[lambda queries, k: index.search(queries, k)[0]]], seconds, size)


def recall(search: Search, queries: np.ndarray, true: np.ndarray) -> float:
    found = np.asarray(search(queries, true.shape[1]))
    return float(np.mean([np.isin(wanted, ids).mean() for wanted, ids in zip(true, found, strict=True)]))


def least_that_reaches(family: list[Search], queries: np.ndarray, true: np.ndarray) -> list[Search]:
    if len(family) == 1:
        return family
    return family[bisect.bisect(family, False, key=lambda each: recall(each, queries, true) >= RECALL) :][:1]


def measure(table: str, items: np.ndarray, queries: np.ndarray) -> None:
    contenders = [
        fast_scan(items),
        anisotropic(items),
        ours("`BlockIndex`", functools.partial(ocb.retrieval.BlockIndex.build, recall=RECALL), items),
        ours("`build`", functools.partial(ocb.retrieval.build, recall=RECALL), items),
        ours("`ExactIndex`", ocb.retrieval.ExactIndex.build, items),
    ]
    true = np.asarray(contenders[-1].settings(256)[0][0](queries, 256))

    @functools.cache
    def tuned(number: int, k: int) -> list[Search]:
        families = contenders[number].settings(k)
        return [search for family in families for search in least_that_reaches(family, queries, true[:, :k])]

    for size, k in CASES:
        times = {(number, search): [] for number in range(len(contenders)) for search in tuned(number, k)}
        batches = itertools.cycle(np.split(queries, len(queries) // size))
        # In turns, so that all meet the same machine. The untimed call compiles, and lets idle threads sleep.
        for _, ((_, search), taken) in itertools.product(range(ROUNDS), times.items()):
            timed(search, next(batches), k)
            taken.append(timed(search, next(batches), k)[1])
        baseline = None
        for number, contender in enumerate(contenders):
            search = min(tuned(number, k), key=lambda each, number=number: np.median(times[number, each]))
            baseline = baseline or np.median(times[number, search])
            seconds, found = np.median(times[number, search]), recall(search, queries, true[:, :k])
            costs = f"{contender.build_seconds:.0f}", f"{contender.size / items.nbytes:.2f}"
            speed = f"{seconds * 1e3:.1f}", f"{seconds / baseline:.2f}"
            row(table, size, k, contender.name, f"{found:.3f}", *speed, *costs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of words.npz")
    options = parser.parse_args()
    header("table", "queries", "k", "index", "recall", "ms", "over FAISS", "build s", "memory")
    for read in (words, tokens):
        measure(read.__name__, *read(options.data))


if __name__ == "__main__":
    main()
