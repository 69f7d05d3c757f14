"""Test-time adaptation: wrap a model in a method, and call it on one batch after another.

    adapted = deyo.DeYO(model)
    logits = adapted(images)

A method adapts its own copy of the model, so the caller's is never changed.
"""

import lazy_loader

# The names are listed in __init__.pyi. Importing them here would be a circle: a method imports deyo, as a plug-in does.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
