"""Turns texts and pairs of texts into the padded batches that an encoder reads."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from transformers import AutoTokenizer, BatchEncoding

from mlxk.core.errors import Failure
from mlxk.core.models import sentence_modules
from mlxk.core.models.folder import ModelFolder

# Longer texts are cut first, which spares tokenizing megabytes only to drop them.
_CHARACTERS_PER_TOKEN = 256
_MANY_UNKNOWN = 0.1
# Tokenizers delete private signs and the mark for a lost character, and leave no unknown token.
_MEANINGLESS = re.compile("[\ue000-\uf8ff\ufffd\U000f0000-\U0010ffff]")


@dataclass(frozen=True)
class Encoding:
    """One input's tokens. For a pair, `type_ids` says which text each token belongs to.

    `unknown_share` is the share of its characters that the model does not know.
    """

    ids: list[int]
    truncated: bool
    type_ids: list[int] | None = None
    unknown_share: float = 0


class EncoderTokenizer:
    def __init__(self, folder: ModelFolder, *, trusted: bool) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(folder.path, trust_remote_code=trusted)
        self._lower = bool(folder.settings("sentence_bert_config.json").get("do_lower_case"))
        self._limit = sentence_modules.max_tokens(folder)
        # A tokenizer of bytes knows every text, and may give this name to its end token.
        unknown, end = self._tokenizer.unk_token_id, self._tokenizer.eos_token_id
        self._unknown: int = -1 if unknown in (None, end) else unknown

    def encode(self, *columns: Sequence[str]) -> list[Encoding]:
        """Encode one list of texts, or two lists as pairs, cut to the length of the model."""
        most = self._limit * _CHARACTERS_PER_TOKEN
        texts = [[(t.lower() if self._lower else t).strip() for t in c] for c in columns]
        # With room for one token more, an input that is too long shows itself.
        encodings = self._encode([[text[:most] for text in c] for c in texts], self._limit + 1)
        for index, row in enumerate(zip(*texts, strict=True)):
            if len(encodings[index].ids) > self._limit or max(map(len, row)) > most:
                (cut,) = self._encode([[text[:most]] for text in row], self._limit)
                encodings[index] = replace(cut, truncated=True)
            if lost := sum(len(_MEANINGLESS.findall(text)) for text in row):
                share = encodings[index].unknown_share + lost / sum(map(len, row))
                encodings[index] = replace(encodings[index], unknown_share=share)
        return encodings

    def is_unreadable(self, encoding: Encoding) -> bool:
        """Whether much of an input has become the token that stands for every unknown word."""
        of_tokens = encoding.ids.count(self._unknown) / (len(encoding.ids) or 1)
        return max(of_tokens, encoding.unknown_share) >= _MANY_UNKNOWN

    def accept(self, ids: list[int]) -> Encoding:
        """Check the token ids that a caller made, and cut them to the length of the model."""
        size = len(self._tokenizer)
        if not ids or not all(0 <= token < size for token in ids):
            message = f"a token array needs one or more ids from 0 to {size - 1}, for this model"
            raise Failure("invalid_input", message)
        return Encoding(ids[: self._limit], len(ids) > self._limit)

    def pad(self, batch: Sequence[Encoding]) -> dict[str, NDArray[np.int32]]:
        """The model's arguments for one batch, padded on the right."""
        shape = len(batch), max(len(encoding.ids) for encoding in batch)
        ids = np.full(shape, self._tokenizer.pad_token_id or 0, np.int32)
        mask, types = np.zeros(shape, np.int32), np.zeros(shape, np.int32)
        for row, encoding in enumerate(batch):
            end = len(encoding.ids)
            ids[row, :end], mask[row, :end] = encoding.ids, 1
            types[row, :end] = encoding.type_ids or 0
        arguments = {"input_ids": ids, "attention_mask": mask}
        return arguments | {"token_type_ids": types} if types.any() else arguments

    def _encode(self, columns: list[list[str]], most: int) -> list[Encoding]:
        encoded = self._tokenizer(*columns, truncation=True, max_length=most)
        types = encoded.get("token_type_ids") if len(columns) == 2 else None
        return [
            Encoding(ids, False, types[n] if types else None, self._unknown_share(encoded, n))
            for n, ids in enumerate(encoded["input_ids"])
        ]

    def _unknown_share(self, encoded: BatchEncoding, index: int) -> float:
        """A whole sentence in a script without spaces can be one unknown token."""
        ids = encoded["input_ids"][index]
        if self._unknown not in ids or not encoded.encodings:
            return 0
        sizes = np.diff(encoded.encodings[index].offsets).ravel()
        return float(sizes[np.equal(ids, self._unknown)].sum() / max(sizes.sum(), 1))
