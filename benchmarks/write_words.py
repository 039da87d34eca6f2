"""Write words.npz: from a word's vector in one model, find the word among another model's vectors.

The items are spaCy's English vectors at unit norm. A context is the input embedding that a multilingual
MiniLM has for a word, and the relevant items are that word in lower, title and upper case. `queries` are
vectors that are left out of the catalogue, to measure an index alone.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from spacy.vocab import Vocab

MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
WORD_START, QUERIES = "\u2581", 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spacy", type=Path, required=True, help="a folder that holds en_core_web_lg")
    parser.add_argument("--data", type=Path, required=True, help="the folder to write to")
    options = parser.parse_args()
    vectors = Vocab().from_disk(next(options.spacy.rglob("key2row")).parent).vectors
    with safe_open(hf_hub_download(MODEL, "model.safetensors"), "np") as file:
        inputs = file.get_tensor("embeddings.word_embeddings.weight")
    pieces = json.loads(Path(hf_hub_download(MODEL, "tokenizer.json")).read_bytes())["model"]["vocab"]

    first_token: dict[str, int] = {}
    for token, (piece, _) in enumerate(pieces):
        if piece.startswith(WORD_START) and (word := piece[1:].lower()).isalpha():
            first_token.setdefault(word, token)
    tokens, relevant = [], []
    for word, token in first_token.items():
        if rows := sorted({vectors.find(key=case) for case in (word, word.title(), word.upper())} - {-1}):
            tokens.append(token)
            relevant.append([*rows, -1, -1][:3])

    # The order of the random draws is part of the protocol.
    rng, items = np.random.default_rng(0), vectors.data / np.linalg.norm(vectors.data, axis=1, keepdims=True)
    order = rng.permutation(len(tokens))
    queries = rng.choice(np.setdiff1d(np.arange(len(items)), relevant), QUERIES, replace=False)
    catalogue = np.setdiff1d(np.arange(len(items)), queries)
    relevant = np.array(relevant)[order]
    np.savez(
        options.data / "words.npz",
        embeddings=items[catalogue],
        contexts=inputs[np.array(tokens)[order]],
        relevant=np.where(relevant < 0, -1, np.searchsorted(catalogue, relevant)).astype(np.int32),
        train=len(order) * 9 // 10,
        queries=items[queries],
    )


if __name__ == "__main__":
    main()
