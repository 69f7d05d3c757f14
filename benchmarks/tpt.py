"""TPT on OpenAI's ViT-B/16: its time against a plain loop that follows the definition, and its peak memory.

python -m benchmarks.tpt

It needs the extra `clip` and the weights. The time is the CPU's, on one thread. The memory is counted as in memory.py.
"""

import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import open_clip
import torch
from open_clip.zero_shot_metadata import IMAGENET_CLASSNAMES
from torch import Tensor
from torch.nn.functional import normalize

import deyo
from benchmarks.memory import peak
from pipeline.doctor.toy_models import pictures

CLASSES, VIEWS, KEEP, IMAGES = 100, 8, 0.5, 2
LEAST_RATIO, MOST_DIFFERENCE, MOST_BYTES = 4, 1e-4, 16e9


def plain_tpt(clip: Any, names: Sequence[str], views: Tensor, keep: float) -> Tensor:
    """One image's views [V, 3, H, W] to its logits [C], with every text at its full 77 tokens in every pass."""
    tokens = open_clip.tokenize([f"a photo of a {name}.".replace("_", " ") for name in names])
    embeddings = clip.token_embedding(tokens)
    context = embeddings[0, 1:5].clone().requires_grad_()
    optimizer = torch.optim.AdamW([context], lr=0.005)

    def logits_of(features: Tensor) -> Tensor:
        x = torch.cat([embeddings[:, :1], context.expand(len(names), -1, -1), embeddings[:, 5:]], 1)
        x = clip.ln_final(clip.transformer(x + clip.positional_embedding, attn_mask=clip.attn_mask))
        texts = normalize(x[torch.arange(len(names)), tokens.argmax(1)] @ clip.text_projection)
        logits: Tensor = clip.logit_scale.exp() * features @ texts.T
        return logits

    features = clip.encode_image(views, normalize=True)
    logits = logits_of(features)
    mean = logits[deyo.entropy(logits).argsort()[: int(keep * len(views))]].softmax(1).mean(0)
    (-(mean * mean.log()).sum()).backward()
    optimizer.step()
    with torch.no_grad():
        return logits_of(features[0])


def compare(clip: Any, names: Sequence[str], pixels: Tensor) -> tuple[float, float, float]:
    """The plain loop's seconds for each image, ours, and the largest difference between their logits."""
    drawn: list[Tensor] = []

    class Noting(deyo.TPT):
        def predict(self, views: Tensor) -> Tensor:
            drawn.append(views)
            return super().predict(views)

    def timed(work: Callable[[], Tensor]) -> tuple[float, Tensor]:
        started, logits = time.process_time(), work()
        return (time.process_time() - started) / len(pixels), logits

    clip.eval().requires_grad_(False)
    method = Noting(deyo.ZeroShot(clip, names, encode=False), batch_size=len(pixels), views=VIEWS, keep=KEEP)
    ours, found = timed(lambda: method(method.normalise(pixels)))  # With the drawing of views and the first text pass.
    plain, expected = timed(lambda: torch.stack([plain_tpt(clip, names, views, KEEP) for views in drawn]))
    return plain, ours, (found - expected).abs().max().item()


if __name__ == "__main__":
    torch.set_num_threads(1)
    clip = open_clip.create_model("ViT-B-16-quickgelu", pretrained="openai")
    plain, ours, difference = compare(clip, IMAGENET_CLASSNAMES[:: 1000 // CLASSES], pictures(IMAGES, 224))
    print(f"{CLASSES} classes and {VIEWS} views, each image: {plain:.1f} s in the plain loop, {ours:.1f} s in ours.")
    print(f"That is {plain / ours:.1f} times as fast. The logits differ by at most {difference:.0e}.", flush=True)
    most = peak("tpt", deyo.ZeroShot(clip, IMAGENET_CLASSNAMES, encode=False), 1, 224)
    print(f"1,000 classes and 64 views: {most / 2**30:.1f} GiB at the peak.")
    sys.exit(not (plain / ours >= LEAST_RATIO and difference <= MOST_DIFFERENCE and most <= MOST_BYTES))
