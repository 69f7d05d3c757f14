import os
import signal
import time

import deyo


class Ours(deyo.Tent):
    def step(self, images):
        if "STOP" in os.environ and self.position == 4:
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(2)
        return super().step(images)
