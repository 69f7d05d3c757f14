"""Every Python process of the tests runs this first. It saves about 30% of the time that imports take."""

import atexit
import gc

gc.set_threshold(100_000)  # At the default, an import is searched for garbage hundreds of times.
atexit.register(gc.freeze)
