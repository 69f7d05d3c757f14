"""CLIP's text tower, run on the tokens that matter: no padding, and the words that all texts start with only once.

No token sees a later one, so this gives what `encode_text` does. All that we use of open_clip's insides is here.
"""

import collections
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

VOCABULARY = 49_408


class Tokens(nn.Module):
    """Texts as one row of tokens: their shared start, then the rest of each distinct text, shortest first."""

    ids: Tensor
    positions: Tensor
    ends: Tensor  # For each text, where its end token lies.

    def __init__(self, texts: Sequence[str], longest: int) -> None:
        from open_clip import tokenize

        super().__init__()
        padded = tokenize(list(texts), longest + 1)  # One more, since the tokenizer cuts a text without a word.
        rows = [tuple(row[: end + 1]) for row, end in zip(padded.tolist(), padded.argmax(1).tolist(), strict=True)]
        for text, row in zip(texts, rows, strict=True):
            if len(row) > longest:
                raise ValueError(f"The text {text!r} has more than the {longest} tokens that this CLIP reads.")
        distinct = sorted(set(rows), key=lambda row: (len(row), row))
        alike = itertools.takewhile(lambda column: len(set(column)) == 1, zip(*distinct, strict=False))
        self.shared = min(len(list(alike)), len(distinct[0]) - 1)
        self.count = len(distinct)
        self.groups = tuple(collections.Counter(len(row) - self.shared for row in distinct).items())  # Length, texts.
        ids, positions, ends = list(distinct[0][: self.shared]), list(range(self.shared)), {}
        for row in distinct:
            ids += row[self.shared :]
            positions += range(self.shared, len(row))
            ends[row] = len(ids) - 1
        for name, values in (("ids", ids), ("positions", positions), ("ends", [ends[row] for row in rows])):
            self.register_buffer(name, torch.tensor(values))


class TextTower(nn.Module):
    """The text side of an open_clip model, with its layers under their own names."""

    def __init__(self, clip: Any) -> None:
        super().__init__()
        text = getattr(clip, "text", clip)
        if not _is_classic(text):
            raise ValueError(
                "Only a text tower like that of OpenAI's CLIP is supported: with its vocabulary and plain blocks, in "
                "which no token sees a later one, and read at the end token. SigLIP's and CoCa's, for example, are not."
            )
        self.token_embedding, self.positional_embedding = text.token_embedding, text.positional_embedding
        self.transformer, self.ln_final, self.text_projection = text.transformer, text.ln_final, text.text_projection

    def tokenise(self, texts: Sequence[str]) -> Tokens:
        return Tokens(texts, len(self.positional_embedding)).to(self.positional_embedding.device)

    def forward(self, tokens: Tokens, context: Tensor | None = None) -> Tensor:
        """Each text's vector, [N, D]. A `context` [n, width] replaces the embeddings of the shared tokens 1 to n."""
        x = self.token_embedding(tokens.ids)
        if context is not None:
            x = torch.cat([x[:1], context, x[1 + len(context) :]])
        x = x + self.positional_embedding.index_select(0, tokens.positions)
        for block in self.transformer.resblocks:
            x = x + block.ls_1(_attend(block.attn, block.ln_1(x), tokens))
            if block is self.transformer.resblocks[-1]:  # Only the end tokens are read.
                x = x.index_select(0, tokens.ends)
            x = x + block.ls_2(block.mlp(block.ln_2(x)))
        x, projection = self.ln_final(x), self.text_projection
        vectors: Tensor = projection(x) if isinstance(projection, nn.Module) else x @ projection
        return vectors


def _attend(attention: Any, x: Tensor, tokens: Tokens) -> Tensor:
    """Each token attends to the shared start and to its own text so far: [tokens, width] to the same."""
    projected = F.linear(x, attention.in_proj_weight, attention.in_proj_bias)
    shapes = [(tokens.shared, 1), *tokens.groups]
    parts = projected.split([length * count for length, count in shapes])
    start, *groups = (  # Queries, keys and values, each [texts, heads, length, head width].
        part.view(count, length, 3, attention.num_heads, -1).permute(2, 0, 3, 1, 4).unbind()
        for part, (length, count) in zip(parts, shapes, strict=True)
    )
    outputs = [F.scaled_dot_product_attention(start[0], start[1], start[2], is_causal=True)]
    for queries, *own in groups:
        count, _, length, _ = queries.shape
        keys, values = (torch.cat([a.expand(count, -1, -1, -1), b], 2) for a, b in zip(start[1:], own, strict=True))
        visible = torch.ones(length, tokens.shared + length, dtype=torch.bool, device=x.device).tril(tokens.shared)
        outputs.append(F.scaled_dot_product_attention(queries, keys, values, visible))
    mixed: Tensor = attention.out_proj(
        torch.cat([output.transpose(1, 2).reshape(-1, x.shape[1]) for output in outputs])
    )
    return mixed


def _is_classic(text: Any) -> bool:
    from open_clip.transformer import ResidualAttentionBlock

    blocks = getattr(getattr(text, "transformer", None), "resblocks", [None])
    return (
        all(type(block) is ResidualAttentionBlock for block in blocks)
        and getattr(text, "attn_mask", None) is not None
        and getattr(text, "text_pool_type", getattr(text, "pool_type", None)) == "argmax"
        and getattr(text, "cls_emb", None) is None
        and text.text_projection is not None
        and text.token_embedding.num_embeddings == VOCABULARY
    )
