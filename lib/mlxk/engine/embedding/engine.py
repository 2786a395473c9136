"""The engine for embedding models, which batches texts of like length."""

from mlxk.core.errors import Failure, as_failure
from mlxk.core.models import traits
from mlxk.core.models.folder import ModelFolder
from mlxk.engine.embedding.request import WINDOW, Embedding, EmbeddingRequest
from mlxk.engine.load import loading
from mlxk.engine.memory_plan import MemoryPlan


class EmbeddingEngine:
    """A `Engine` from `EmbeddingRequest`s to `Embedding`s."""

    def __init__(self, model: ModelFolder, plan: MemoryPlan, width: int, *, trusted: bool = False):
        _require_known_modules(model)
        with loading(model):
            from mlxk.engine.embedding.encoder import Encoder

            self._encoder = Encoder(model, trusted=trusted, upcast=plan.upcast)
        self._settings = model.settings("config_sentence_transformers.json")
        self._width = width
        self._arrived: dict[int, str] = {}
        self._batches: list[dict[int, tuple[list[int], bool]]] = []

    @property
    def has_room(self) -> bool:
        return len(self._arrived) < WINDOW

    def submit(self, key: int, request: EmbeddingRequest) -> None:
        self._arrived[key] = self._prompt(request) + request.text

    def cancel(self, key: int) -> None:
        self._arrived.pop(key, None)
        for batch in self._batches:
            batch.pop(key, None)

    def step(self) -> list[tuple[int, Embedding | Failure]]:
        self._batches = [batch for batch in self._batches if batch] or self._sorted()
        batch = self._batches.pop(0)
        try:
            vectors = self._encoder.embed([tokens for tokens, _ in batch.values()])
        except Exception as error:
            return [(key, as_failure(error)) for key in batch]
        return [
            (key, Embedding(values, len(tokens), truncated))
            for (key, (tokens, truncated)), values in zip(batch.items(), vectors, strict=True)
        ]

    def _sorted(self) -> list[dict[int, tuple[list[int], bool]]]:
        from mlxk.engine.embedding.encoder import batches

        keys, texts = list(self._arrived), list(self._arrived.values())
        self._arrived = {}
        encoded = self._encoder.encode(texts)
        groups = batches([len(tokens) for tokens, _ in encoded], self._width)
        return [{keys[index]: encoded[index] for index in group} for group in groups]

    def _prompt(self, passage: EmbeddingRequest) -> str:
        if passage.instruct:
            return f"Instruct: {passage.instruct}\nQuery:"
        prompts = self._settings.get("prompts") or {}
        names = ["query"] if passage.query else ["document", "passage", "corpus"]
        names.append(self._settings.get("default_prompt_name") or "")
        return next((str(prompts[name]) for name in names if prompts.get(name)), "")


def _require_known_modules(model: ModelFolder) -> None:
    """A layer after the pooling that the engine would skip gives vectors that only look right."""
    dense = any("_Dense/" in name for name in model.files)
    if dense and traits.architecture(model) not in ("gemma3_text", "lfm2"):
        message = f"{model.name} has a Dense layer after its pooling, which mlx-vlm does not apply"
        raise Failure("unsupported_model", message, name=model.name)
