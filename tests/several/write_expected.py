"""Rewrites expected.json. It needs sentence-transformers, which the tests do not."""

import json
from pathlib import Path

import sentence_transformers

TEXTS = [
    "Paris is the capital of France.",
    "Berlin has a population of 3,520,031 registered inhabitants.",
    "Berlin is well known for its museums.",
    "Café naïve résumé, 東京: ÜBER 🙂",
    "To reset your password, open the settings.",
    "The quick brown fox jumps over the lazy dog. " * 20,
]
QUERIES = ["How many people live in Berlin?", "capital of France", "forgot my login", "animals"]

if __name__ == "__main__":
    embedder = sentence_transformers.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    reranker = sentence_transformers.CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2")
    expected = {
        "by": f"sentence-transformers {sentence_transformers.__version__}",
        "texts": TEXTS,
        "vectors": [[round(it, 3) for it in vector] for vector in embedder.encode(TEXTS).tolist()],
        "orders": {query: [it["corpus_id"] for it in reranker.rank(query, TEXTS)] for query in QUERIES},
    }
    Path(__file__).with_name("expected.json").write_text(json.dumps(expected, default=int, separators=",:") + "\n")
