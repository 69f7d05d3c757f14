"""CLIP as an image classifier. Radford et al., "Learning Transferable Visual Models From Natural Language
Supervision", ICML 2021."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from timm.data.constants import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD
from torch import Tensor, nn
from torch.nn.functional import normalize

from deyo.text_tower import TextTower, Tokens


class ZeroShot(nn.Module):
    """Maps normalised images [B, 3, H, W] to logits [B, C], by comparing them with a text for each class.

    Args:
        clip: A model of open_clip, with its weights. Its layers are shared with this classifier, and not copied.
        class_names: Words for the classes, in the labels' order. An underscore counts as a space.
        templates: Sentences with `{}` for the name. A class's vectors are averaged over them.
        encode: False leaves the class texts for `load_state_dict` or `encode` to fill in.
    """

    text: TextTower
    """None in a method's copy, unless the method sets `uses_texts`."""

    def __init__(
        self,
        clip: Any,
        class_names: Iterable[str],
        templates: str | Iterable[str] = "a photo of a {}.",
        *,
        encode: bool = True,
    ) -> None:
        super().__init__()
        if not hasattr(clip, "visual"):
            raise ValueError(f"ZeroShot takes what open_clip.create_model returns, not a {type(clip).__name__}.")
        self.class_names, self.templates = _checked_names(class_names), _checked_templates(templates)
        self.text, self.visual = TextTower(clip), clip.visual
        self.head = TextHead(self.class_names, self.text.text_projection, clip.logit_scale)
        self.pretrained_cfg = {
            "mean": getattr(clip.visual, "image_mean", None) or OPENAI_CLIP_MEAN,
            "std": getattr(clip.visual, "image_std", None) or OPENAI_CLIP_STD,
        }
        if encode and not self.head.texts.is_meta:
            self.encode()

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(normalize(self.visual(images).to(self.head.texts.dtype)))
        return logits

    def forward_features(self, images: Tensor) -> Tensor:
        """The image tower's output [B, D], before it is scaled to unit length."""
        features: Tensor = self.visual(images)
        return features

    def logits(self, features: Tensor, texts: Tensor | None = None) -> Tensor:
        """Unit features [n, D] to logits [n, C], under the classifier's own texts or under these, [C, D]."""
        return self.head.forward(features, texts)

    @property
    def scale(self) -> Tensor:
        """What a cosine is multiplied by. It is 100 for OpenAI's weights, and never learns."""
        return self.head.logit_scale.exp()

    def get_classifier(self) -> nn.Module:
        return self.head

    def tokenise(self, template: str) -> Tokens:
        return self.text.tokenise([template.replace("{}", name) for name in self.class_names])

    @torch.no_grad()
    def encode(self) -> None:
        """Compute the class texts from the text tower's present weights."""
        self.head.texts.copy_(class_vectors(self.text, map(self.tokenise, self.templates)))


class TextHead(nn.Module):
    """A linear layer whose rows are the class texts times the scale. They are buffers, so no method trains them."""

    texts: Tensor
    logit_scale: Tensor
    columns: Tensor  # For each class, the first with its name.

    def __init__(self, class_names: Sequence[str], projection: Any, logit_scale: Tensor) -> None:
        super().__init__()
        self.out_features = len(class_names)
        self.in_features = projection.out_features if isinstance(projection, nn.Linear) else projection.shape[1]
        first: dict[str, int] = {}
        columns = [first.setdefault(name.lower(), index) for index, name in enumerate(class_names)]
        self.register_buffer("logit_scale", logit_scale.detach().clone().reshape(()))
        self.register_buffer("texts", self.logit_scale.new_full((self.out_features, self.in_features), torch.nan))
        self.register_buffer("columns", torch.tensor(columns, device=logit_scale.device))

    @property
    def weight(self) -> Tensor:
        return self.logit_scale.exp() * self.texts

    @property
    def bias(self) -> Tensor:
        return self.texts.new_zeros(self.out_features)

    def forward(self, features: Tensor, texts: Tensor | None = None) -> Tensor:
        texts = self.texts if texts is None else texts
        with _without_autocast(features):  # Cosines differ in the third digit, which bf16 does not have.
            cosines = features.to(texts.dtype) @ texts.T
        # A product may round equal rows differently. Classes of one name must tie, so that the lower one wins.
        return self.logit_scale.exp() * cosines.index_select(-1, self.columns)


def class_vectors(tower: TextTower, templates: Iterable[Tokens], context: Tensor | None = None) -> Tensor:
    """Each class's unit vector, [C, D]: the mean direction of its texts."""
    with _without_autocast(tower.positional_embedding):
        return normalize(torch.stack([normalize(tower(tokens, context)) for tokens in templates]).mean(0))


def require_clip(model: nn.Module) -> ZeroShot:
    if not isinstance(model, ZeroShot):
        raise ValueError(
            f"This method needs a CLIP model, and {type(model).__name__} is not one. In a grid, use a model such as "
            "clip-vit-b16. In the library, pass deyo.ZeroShot(clip, class_names)."
        )
    return model


def _without_autocast(like: Tensor) -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext() if like.is_meta else torch.autocast(like.device.type, enabled=False)


def _checked_names(given: Iterable[str]) -> tuple[str, ...]:
    if isinstance(given, str) or not (names := tuple(given)):
        raise ValueError(f"class_names must be a list with a name for each class, not {given!r}.")
    for label, name in enumerate(names):
        if not isinstance(name, str) or not name.replace("_", " ").strip():
            raise ValueError(f"Class {label} needs a name in words, not {name!r}.")
    return tuple(" ".join(name.replace("_", " ").split()) for name in names)


def _checked_templates(given: str | Iterable[str]) -> tuple[str, ...]:
    if not (templates := (given,) if isinstance(given, str) else tuple(given)):
        raise ValueError("templates needs at least one sentence, such as 'a photo of a {}.'.")
    for template in templates:
        if not isinstance(template, str) or "{}" not in template:
            raise ValueError(f"A template is a sentence with {{}} in place of the class name, not {template!r}.")
    return templates
