"""The built-in methods, by the names that grids use."""

import deyo

FOR_ANY_MODEL: dict[str, type[deyo.Method]] = {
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
    "unient": deyo.UniEnt,
    "ostta": deyo.OSTTA,
    "rem": deyo.REM,
    "dpcore": deyo.DPCore,
}
FOR_CLIP: dict[str, type[deyo.Method]] = {
    "tpt": deyo.TPT,
    "ctpt": deyo.CTPT,
    "zero": deyo.ZERO,
    "mta": deyo.MTA,
    "tda": deyo.TDA,
    "batclip": deyo.BATCLIP,
}
BUILT_IN = FOR_ANY_MODEL | FOR_CLIP
