import os

import deyo


class Ours(deyo.Tent):
    def step(self, images):
        if "FAIL" in os.environ:
            raise ValueError("asked to fail")
        return super().step(images)
