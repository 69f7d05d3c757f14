"""The built-in methods, by the names that grids use."""

import deyo

BUILT_IN: dict[str, type[deyo.Method]] = {
    "source": deyo.Source,
    "bn": deyo.BN,
    "tent": deyo.Tent,
    "eata": deyo.EATA,
    "sar": deyo.SAR,
    "deyo": deyo.DeYO,
    "memo": deyo.MEMO,
    "sentry": deyo.SENTRY,
    "cotta": deyo.CoTTA,
    "roid": deyo.ROID,
    "rdumb": deyo.RDumb,
    "lame": deyo.LAME,
    "come": deyo.COME,
    "rotta": deyo.RoTTA,
    "cmf": deyo.CMF,
    "foa": deyo.FOA,
    "spa": deyo.SPA,
    "zerosiam": deyo.ZeroSiam,
    "neo": deyo.NEO,
    "t3a": deyo.T3A,
}
