"""Which settings are always in a stream's id. Any other is left out while it is at its default.

So a built-in method can gain a setting, and stored results stay valid. The default must keep the old behaviour.
"""

import dataclasses
import inspect

from deyo.method import Method
from deyo.settings import Schema

# Never change a row: users' stream ids contain exactly these settings. A new method needs one only for defaults that
# follow the dataset's name, which is not in an id.
_ALWAYS_IN_THE_ID = {
    "Method": "lr layers",
    "COME": "lr layers prior_mass",
    "CoTTA": "lr confidence_threshold views teacher_momentum restore_probability",
    "DeYO": "lr layers entropy_threshold entropy_pivot plpd_threshold destroy patch_grid "
    "entropy_filter plpd_filter entropy_weight plpd_weight",
    "EATA": "lr layers entropy_threshold similarity_threshold fisher_weight fisher_samples",
    "ETA": "lr layers entropy_threshold similarity_threshold",
    "LAME": "affinity neighbours symmetric",
    "MEMO": "optimizer lr views bn_prior",
    "RDumb": "lr layers entropy_threshold similarity_threshold reset_every",
    "ROID": "lr layers temperature probability_momentum source_momentum weighting consistency prior_correction "
    "window_length",
    "SAR": "lr layers entropy_threshold variant reset_below",
    "TPT": "augmix",
    "CTPT": "augmix dispersion_weight",
    "TDA": "views augmix positive_weight positive_sharpness",
    "BATCLIP": "lr optimizer",
}


def added_settings(cls: type[Method]) -> list[str]:
    """The library's settings that have a default and are not in the table. A plug-in may inherit some."""
    always = set()
    for base in cls.Settings.__mro__:
        if base.__module__.startswith("deyo."):
            always.update(_ALWAYS_IN_THE_ID.get(base.__qualname__.removesuffix(".Settings"), "").split())
        else:  # A plug-in's own settings. Adding one changes its code, and so its id.
            always.update(inspect.get_annotations(base))
    declared = [
        field.name
        for field in dataclasses.fields(cls.Settings)
        if field.name not in always and not field.default is field.default_factory is dataclasses.MISSING
    ]
    return declared + Schema(cls).shared
