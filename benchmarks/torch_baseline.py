"""Algorithm 4 of the thesis in PyTorch with a FAISS HNSW index: the baseline for speed."""

import math

import faiss
import numpy as np
import torch

HEAD, DRAWS, EPSILON = 256, 1000, 0.8


def build_index(embeddings: np.ndarray) -> faiss.Index:
    """HNSW32 with FAISS's default efforts, as in the thesis."""
    index = faiss.IndexHNSWFlat(embeddings.shape[1], 32, faiss.METRIC_INNER_PRODUCT)
    index.add(embeddings)
    return index


class Learner:
    """A linear tower that starts at `sharpness` times the identity. `learning_rate` is relative to that."""

    def __init__(
        self, embeddings: np.ndarray, index: faiss.Index, sharpness: float, learning_rate: float
    ) -> None:
        self.embeddings, self.index, self.sharpness = torch.from_numpy(embeddings), index, sharpness
        self.kernel = torch.eye(embeddings.shape[1], requires_grad=True)
        self.optimizer = torch.optim.Adam([self.kernel], lr=learning_rate, fused=True)

    def step(self, contexts: torch.Tensor, relevant: torch.Tensor) -> None:
        """`relevant` is sorted within each row."""
        queries = self.sharpness * contexts @ self.kernel
        with torch.no_grad():
            gradient = self.query_gradient(queries, relevant)
        self.optimizer.zero_grad()
        queries.backward(-gradient / len(queries))
        self.optimizer.step()

    def query_gradient(self, queries: torch.Tensor, relevant: torch.Tensor) -> torch.Tensor:
        n_items, shape = len(self.embeddings), (len(queries), DRAWS)
        head_scores, head = map(torch.from_numpy, self.index.search(queries.numpy(), HEAD))
        head_scores = head_scores.masked_fill(head < 0, -math.inf)
        from_head = head.gather(1, torch.multinomial(head_scores.softmax(1), DRAWS, replacement=True))
        items = torch.where(torch.rand(shape) < EPSILON, torch.randint(n_items, shape), from_head)
        vectors = torch.nn.functional.embedding(items, self.embeddings)
        scores = torch.bmm(vectors, queries[:, :, None])[:, :, 0]
        head_share = (scores - head_scores.logsumexp(1, keepdim=True)).exp()
        proposal = EPSILON / n_items + (1 - EPSILON) * head_share.where(_among(items, head.sort().values), 0)
        weights, rewards = (scores - proposal.log()).softmax(1), _among(items, relevant).float()
        advantage = rewards - (weights * rewards).sum(1, keepdim=True)
        return torch.bmm((weights * advantage)[:, None], vectors)[:, 0]

    def queries(self, contexts: np.ndarray) -> np.ndarray:
        return self.sharpness * contexts @ self.kernel.detach().numpy()


def _among(items: torch.Tensor, ordered: torch.Tensor) -> torch.Tensor:
    return ordered.gather(1, torch.searchsorted(ordered, items).clamp(max=ordered.shape[1] - 1)) == items
