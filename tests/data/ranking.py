"""Writes ranking.json: the scores and vectors of sentence-transformers for the test models.

Run it where sentence-transformers is installed: PYTHONPATH=tests python tests/data/ranking.py
"""

import json
import tempfile
from pathlib import Path

from sentence_transformers import CrossEncoder, SentenceTransformer

from support import real_models
from support.dense import with_dense_modules

QUERY = "What limits the speed of decoding?"
TEXTS = [
    "Bread rises because yeast gives off carbon dioxide.",
    "Decoding reads every weight for each token, so memory bandwidth limits its speed.",
    "The speed limit on this road is fifty.",
    "Prefill is bound by arithmetic, since it handles many tokens at once.",
    "Der Zug nach Köln fährt um 8 Uhr ab. 東京",
    "A batch shares one read of the weights among many sequences. " * 60,
]

embedder = real_models.folder(real_models.EMBEDDER)
model = SentenceTransformer(str(embedder))
reranker = CrossEncoder(str(real_models.folder(real_models.RERANKER)))
with tempfile.TemporaryDirectory() as scratch:
    dense = SentenceTransformer(str(with_dense_modules(embedder, Path(scratch, "dense"))))
    reference = {
        "query": QUERY,
        "texts": TEXTS,
        "cosine": model.similarity(model.encode(QUERY), model.encode(TEXTS))[0].tolist(),
        "cross_encoder": reranker.predict([(QUERY, text) for text in TEXTS]).tolist(),
        "dense_vectors": dense.encode(TEXTS).tolist(),
    }
Path(__file__).with_suffix(".json").write_text(json.dumps(reference) + "\n")
