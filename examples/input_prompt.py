"""A learned input prompt: the model stays frozen, and a smooth pattern that is added to every image learns.

In a grid:  methods: [{name: "input_prompt.py:InputPrompt", size: 8}]
"""

import torch
from torch.nn.functional import interpolate

import deyo


class InputPrompt(deyo.Method):
    class Settings(deyo.Settings):  # With no `layers`, nothing in the model learns.
        lr: deyo.NonNegative = 0.1
        size: deyo.Count = 16

    def setup(self):
        self.prompt = torch.nn.Parameter(torch.zeros(1, 3, self.settings.size, self.settings.size))

    def step(self, images):
        logits = self.frozen_step(images)
        self.update(deyo.entropy(logits))
        return logits

    def frozen_step(self, images):  # So that the batches that a time limit makes it miss get the prompt too.
        return self.model(images + interpolate(self.prompt, images.shape[2:], mode="bilinear"))
