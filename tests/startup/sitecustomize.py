"""Every Python process of the tests runs this first. It saves a third of the time that importing torch takes."""

import atexit
import gc

gc.set_threshold(100_000)  # At the default, an import is searched for garbage hundreds of times.
atexit.register(gc.freeze)
