"""From words to vectors, by SigLIP 2's text tower. It is in NumPy, as importing torch takes far longer."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from retrieval.errors import InputError
from retrieval.models.network.hub import SIGLIP2, TOKENIZER, Revision, downloading, fetch
from retrieval.models.vectors import unit
from retrieval.models.words.spelling import plain_text

HEAD_WIDTH, EPSILON = 64, 1e-6
BATCH = 8


class TextTower:
    """`weights` is a safetensors file in open_clip's layout."""

    def __init__(self, weights: Path, tokenizer: Any) -> None:
        self._tokenizer, self._file = tokenizer, safe_open(weights, "numpy")
        self._table = self._file.get_slice(
            "text.token_embedding.weight"
        )  # 0.8 GB, of which a text reads a little
        names = (
            name for name in list(self._file.keys()) if name.startswith("text.") and "token_" not in name
        )
        self._weights = {name.removeprefix("text."): self._file.get_tensor(name) for name in names}
        self._depth = sum(name.endswith("ln_1.bias") for name in self._weights)

    def tokens(self, text: str) -> list[int]:
        """With the end token."""
        ids, most = (
            list(self._tokenizer.encode(plain_text(text)).ids),
            len(self._weights["positional_embedding"]),
        )
        if len(ids) > most:
            raise InputError(
                f"The text is too long: it has {len(ids)} tokens, and the model reads {most}, which is about "
                "40 words. Shorten it."
            )
        return ids

    def __call__(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """(texts, width) unit vectors, and the number of tokens in each text."""
        ids = list(map(self.tokens, texts))
        vectors = [self._encode(ids[start : start + BATCH]) for start in range(0, len(ids), BATCH)]
        return unit(np.concatenate(vectors)), np.array(list(map(len, ids))) - 1

    def _encode(self, texts: list[list[int]]) -> np.ndarray:
        positions = self._weights["positional_embedding"]
        padded = [[*ids, *[0] * (len(positions) - len(ids))] for ids in texts]
        tokens = np.array([[self._table[id : id + 1][0] for id in ids] for ids in padded]) + positions
        for layer in range(self._depth):
            block = f"transformer.resblocks.{layer}."
            mixed = _attend(self._linear(self._norm(tokens, block + "ln_1."), block + "attn.in_proj_"))
            if layer == self._depth - 1:  # Only the last position is read out.
                tokens, mixed = tokens[:, -1:], mixed[:, -1:]
            tokens = tokens + self._linear(mixed, block + "attn.out_proj.")
            wide = self._linear(self._norm(tokens, block + "ln_2."), block + "mlp.c_fc.")
            wide *= 0.5 + 0.5 * np.tanh(wide * (0.7978846 + 0.03567741 * wide * wide))  # GELU
            tokens += self._linear(wide, block + "mlp.c_proj.")
        return self._linear(self._norm(tokens, "ln_final."), "text_projection.")[:, 0]

    def _linear(self, tokens: np.ndarray, name: str) -> np.ndarray:
        products = tokens.reshape(-1, tokens.shape[-1]) @ self._weights[name + "weight"].T
        return (products + self._weights[name + "bias"]).reshape(*tokens.shape[:2], -1)

    def _norm(self, tokens: np.ndarray, name: str) -> np.ndarray:
        standard = (tokens - tokens.mean(-1, keepdims=True)) / np.sqrt(
            tokens.var(-1, keepdims=True) + EPSILON
        )
        return standard * self._weights[name + "weight"] + self._weights[name + "bias"]


def _attend(joined: np.ndarray) -> np.ndarray:
    """Self-attention with no mask: (texts, positions, 3 × width) gives (texts, positions, width)."""
    texts, positions, _ = joined.shape
    queries, keys, values = joined.reshape(texts, positions, 3, -1, HEAD_WIDTH).transpose(2, 0, 3, 1, 4)
    logits = queries @ keys.mT * HEAD_WIDTH**-0.5
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return (
        (weights @ values / weights.sum(-1, keepdims=True))
        .transpose(0, 2, 1, 3)
        .reshape(texts, positions, -1)
    )


@cache
def text_tower() -> TextTower:
    from tokenizers import Tokenizer

    with ThreadPoolExecutor(1) as pool:  # Checking the weights takes as long as reading the tokenizer.
        weights = pool.submit(_fetched, None, None)
        tokenizer = Tokenizer.from_file(str(_fetched(*TOKENIZER)))
        # From version 1 on, a tokenizer encodes only once it is compiled. transformers still needs 0.23.
        return TextTower(
            weights.result(), tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        )


def _fetched(name: str | None, revision: Revision | None) -> Path:
    with downloading("The text tower of SigLIP 2"):
        file = fetch(SIGLIP2, revision, name)
        if file is None:
            raise FileNotFoundError(name or "its weights")
    return file.path
