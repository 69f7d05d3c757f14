"""Test-time adaptation: wrap a model in a method, and call it on one batch after another.

    adapted = deyo.DeYO(model)
    logits = adapted(images)

A method adapts its own copy of the model, so the caller's is never changed.
"""

import sys

from deyo import defaults
from deyo.augment import views
from deyo.augment.shape import Destroy, destroy_shape, plpd, probability_drop
from deyo.batchnorm import batch_norms, use_batch_statistics, use_moving_statistics, use_source_statistics
from deyo.clean_batches import Batches
from deyo.layers import Layers
from deyo.losses import entropy, symmetric_cross_entropy
from deyo.method import Method
from deyo.optimizer import optimizer_for
from deyo.seeding import seeded
from deyo.settings import Settings, shared_settings
from deyo.tools.averaging import pull
from deyo.tools.class_texts import ClassTexts
from deyo.tools.cmaes import CMAES
from deyo.tools.head import Head
from deyo.tools.multi_view import MultiView
from deyo.tools.prompting import PromptedViT
from deyo.tools.window import Windowed
from deyo.validation import Count, Fraction, NonNegative, Positive, Range
from deyo.workloads import workload
from deyo.zero_shot import ZeroShot

# isort: split
# The methods are written against the names above, like any plug-in, so they come last.
from deyo.methods.batclip import BATCLIP
from deyo.methods.bn import BN
from deyo.methods.come import COME
from deyo.methods.cotta import CoTTA
from deyo.methods.deyo import DeYO
from deyo.methods.eata import EATA, ETA
from deyo.methods.foa import FOA
from deyo.methods.lame import LAME
from deyo.methods.memo import MEMO
from deyo.methods.mta import MTA
from deyo.methods.neo import NEO
from deyo.methods.rdumb import RDumb
from deyo.methods.roid import ROID
from deyo.methods.rotta import RoTTA
from deyo.methods.sar import SAR
from deyo.methods.sentry import SENTRY
from deyo.methods.source import Source
from deyo.methods.spa import SPA
from deyo.methods.t3a import T3A
from deyo.methods.tda import TDA
from deyo.methods.tent import Tent
from deyo.methods.tpt import TPT
from deyo.methods.zero import ZERO
from deyo.methods.zerosiam import ZeroSiam

# isort: split
from deyo.methods.cmf import CMF  # It builds on ROID.
from deyo.methods.ctpt import CTPT  # It builds on TPT.

sys.modules["deyo.views"] = views  # As with `os.path`, so that `from deyo.views import jitter` works.

__all__ = [
    "BATCLIP",
    "BN",
    "CMAES",
    "CMF",
    "COME",
    "CTPT",
    "EATA",
    "ETA",
    "FOA",
    "LAME",
    "MEMO",
    "MTA",
    "NEO",
    "ROID",
    "SAR",
    "SENTRY",
    "SPA",
    "T3A",
    "TDA",
    "TPT",
    "ZERO",
    "Batches",
    "ClassTexts",
    "CoTTA",
    "Count",
    "DeYO",
    "Destroy",
    "Fraction",
    "Head",
    "Layers",
    "Method",
    "MultiView",
    "NonNegative",
    "Positive",
    "PromptedViT",
    "RDumb",
    "Range",
    "RoTTA",
    "Settings",
    "Source",
    "Tent",
    "Windowed",
    "ZeroShot",
    "ZeroSiam",
    "batch_norms",
    "defaults",
    "destroy_shape",
    "entropy",
    "optimizer_for",
    "plpd",
    "probability_drop",
    "pull",
    "seeded",
    "shared_settings",
    "symmetric_cross_entropy",
    "use_batch_statistics",
    "use_moving_statistics",
    "use_source_statistics",
    "views",
    "workload",
]
