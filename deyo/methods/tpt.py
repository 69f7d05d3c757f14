"""Shu et al., "Test-Time Prompt Tuning for Zero-Shot Generalization in Vision-Language Models", NeurIPS 2022."""

import torch
from torch import Tensor

import deyo


@deyo.workload(passes=100, rows=lambda tpt: tpt.settings.views, trial={"views": 2, "keep": 0.5})
@deyo.shared_settings(optimizer="adamw")
class TPT(deyo.MultiView):
    """For each image alone, tune the prompt's words until the confident views agree, and predict with them."""

    class Settings(deyo.MultiView.Settings):
        augmix: bool = deyo.defaults.by_dataset(False, dict.fromkeys(deyo.defaults.FINE_GRAINED, True))
        prompt: str = "a photo of a"
        keep: deyo.Fraction = 0.1
        lr: deyo.NonNegative = 0.005
        steps: deyo.Count = 1

    settings: Settings
    uses_order = False
    uses_texts = True

    def setup(self) -> None:
        super().setup()
        self.texts = deyo.ClassTexts(self.model, self.settings.prompt)
        self.kept = int(self.settings.keep * self.settings.views)
        if not self.kept:
            raise ValueError(f"keep: {self.settings.keep} of {self.settings.views} views keeps none. Raise either.")

    def predict(self, views: Tensor) -> Tensor:
        texts = self.texts.restart()
        self.optimizer.state.clear()
        _, features = self.logits_and_features(views)
        confident = features[self.by_confidence(self.model.logits(features, texts))[: self.kept]]
        for steps_left in reversed(range(self.settings.steps)):
            self.update(self.loss(self.model.logits(confident, texts), texts))
            with torch.set_grad_enabled(steps_left > 0):
                texts = self.texts()
        return self.model.logits(features[0], texts)

    def frozen_step(self, images: Tensor) -> Tensor:
        return self.model.logits(self.logits_and_features(images)[1], self.texts.untuned())

    def loss(self, logits: Tensor, texts: Tensor) -> Tensor:
        """The entropy of the mean prediction, from the kept views' logits [k, C] and the class texts [C, D]."""
        return deyo.entropy(logits.log_softmax(1).logsumexp(0, keepdim=True))
