"""The benchmark: datasets, grids, streams, results and the `deyo` command. Only `__all__` is public."""

import os
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.errors import InputError, StreamsFailed
from pipeline.worker.allocator import use_one_heap

if TYPE_CHECKING:
    import pandas as pd

    from pipeline.driver.open_stream import OpenStream

__all__ = ["InputError", "StreamsFailed", "load_results", "open_stream", "run"]


def run(
    grid: str | Path,
    out: str | Path | None = None,
    *,
    dataset: str | Path | None = None,
    set: Sequence[str] = (),
    only: Sequence[str] = (),
    rerun: bool = False,
    shard: str | None = None,
    address: str | None = None,
    workers: int | None = None,
    in_process: bool = False,
    tracking_uri: str | None = None,
    experiment: str | None = None,
) -> "pd.DataFrame":
    """Do what `deyo run` does with the flags of these names, and return `load_results` of the run folder.

    Raises `InputError` for bad input, and `StreamsFailed` at the end if any stream failed.
    """
    if in_process:
        use_one_heap()  # Before the imports below start threads.

    import cluster
    from pipeline.driver import launch
    from pipeline.driver.planning import Request

    settings, only = ([items] if isinstance(items, str) else items for items in (set, only))
    try:
        where = launch.Where(cluster.Options(address, in_process, workers), tracking_uri, experiment)
        ending = launch.run(Request(grid, out, dataset, settings, only, shard, rerun), where)
    except cluster.ClusterError as error:
        raise InputError(str(error)) from None
    ending.raise_if_failed()
    return load_results(ending.folder.path)


def load_results(out: str | Path | Iterable[str | Path], *others: str | Path) -> "pd.DataFrame":
    """A row for each finished stream in the run folders, with the columns of results.parquet. Works during a run.

    Given several folders or a list of them, a stream counts once, and the column `folder` says where it lies.
    A warning about the results has a `notice`, whose `code` a program can go by.
    """
    import warnings

    from pipeline.notices import Notice, NoticeWarning
    from pipeline.store.folder import RunFolder
    from pipeline.store.status import reading_notices
    from pipeline.tables.results_file import merged_frame, results_frame

    paths = [out, *others] if isinstance(out, str | os.PathLike) else [*out, *others]
    if not (folders := [RunFolder(path) for path in paths]):
        raise InputError("load_results was given no run folder.")
    notices: list[Notice] = []
    table = results_frame(folders[0]) if paths == [out] else merged_frame(folders, notices.append)
    for notice in notices + [notice for folder in folders for notice in reading_notices(folder)]:
        warnings.warn(NoticeWarning(notice), stacklevel=2)
    frame: pd.DataFrame = table.to_pandas()
    return frame


def open_stream(out: str | Path, *only: str, device: str = "cpu") -> "AbstractContextManager[OpenStream]":
    """In a `with` block, rebuild the model, method and batches of the stream that `only` picks, as `--only` does."""
    from pipeline.driver.open_stream import opened

    return opened(out, only, device)
