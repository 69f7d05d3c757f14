"""Which store, experiment and id each command uses for a run folder."""

import os
import shlex
from contextlib import suppress
from urllib.parse import quote

from pipeline.errors import InputError, expanded
from pipeline.messages import say
from pipeline.plan.plan import Plan
from pipeline.store.folder import RunFolder
from pipeline.store.lease import Lease
from pipeline.tracking.database import OWN
from pipeline.tracking.folder_id import run_id
from pipeline.tracking.target import VARIABLE, Target, TrackingError, without_password


def target_of_run(
    folder: RunFolder, plan: Plan, uri: str | None, experiment: str | None, resuming: bool
) -> Target | None:
    """The folder also adopts `plan`, with its id, store and experiment filled in. The caller must hold the lease."""
    earlier = None
    with suppress(InputError):  # A new folder has no plan yet.
        earlier = RunFolder(folder.path).plan
    if resuming:
        uri, experiment = uri or _remembered(folder, plan), experiment or plan.experiment
    store = _stored(uri or os.environ.get(VARIABLE), folder)
    identity = run_id(folder.path, earlier.run_id if earlier else "")
    folder.adopt(plan.model_copy(update={"run_id": identity, "tracking_uri": store, "experiment": experiment}))
    target = Target.of(folder, uri, experiment)
    if earlier and not uri:
        _tell_of_change(folder, earlier.tracking_uri, store)
    return target


def target_of_sync(folder: RunFolder, uri: str | None, experiment: str | None) -> Target:
    plan = _identified(folder)
    if not (uri := uri or _former_store(folder, plan)):
        _tell_of_change(folder, plan.tracking_uri, _stored(os.environ.get(VARIABLE), folder))
    return _required(folder, uri, experiment or plan.experiment)


def target_of_ui(folder: RunFolder) -> Target:
    plan = _identified(folder)
    return _required(folder, _former_store(folder, plan) or _own_store(folder), plan.experiment)


def _required(folder: RunFolder, uri: str | None, experiment: str | None) -> Target:
    if target := Target.of(folder, uri, experiment):
        return target
    example = shlex.quote(_own_store(folder))
    raise TrackingError(f"Tracking is set to 'none'. Name a store, such as --tracking-uri {example}.")


def _former_store(folder: RunFolder, plan: Plan) -> str | None:
    """A run that had no mirror gets the default one."""
    return None if plan.tracking_uri == "none" else _remembered(folder, plan)


def _own_store(folder: RunFolder) -> str:
    return f"sqlite:///{quote(str(folder.path / OWN))}"


def _identified(folder: RunFolder) -> Plan:
    """The folder's plan, with a new id if the folder is a copy."""
    plan = folder.plan
    if (identity := run_id(folder.path, plan.run_id)) != plan.run_id:
        with suppress(OSError, InputError), Lease(folder.path, say):  # A driver that holds the lease saves it itself.
            folder.save_plan(RunFolder(folder.path).plan.model_copy(update={"run_id": identity}))
        folder.adopt(plan.model_copy(update={"run_id": identity}))
    return folder.plan


def _stored(uri: str | None, folder: RunFolder) -> str | None:
    """The store as the plan keeps it: valid from any directory, free of passwords, and None for the folder's own."""
    if uri and uri.startswith("sqlite:///"):
        database = expanded(uri.removeprefix("sqlite:///")).absolute()
        return None if database == folder.path / OWN else f"sqlite:///{database}"
    return without_password(uri) if uri else None


def _remembered(folder: RunFolder, plan: Plan) -> str | None:
    """The store that the run was given, if any. The environment may hold the password that the plan lacks."""
    if not plan.tracking_uri or not (ambient := os.environ.get(VARIABLE)):
        return plan.tracking_uri
    if _stored(ambient, folder) == plan.tracking_uri:
        return ambient
    say(
        f"{VARIABLE} is {without_password(ambient)}, but this run keeps its own setting, {plan.tracking_uri}. "
        "Give --tracking-uri to change it."
    )
    return plan.tracking_uri


def _tell_of_change(folder: RunFolder, before: str | None, now: str | None) -> None:
    if before not in (now, "none"):
        own = f"sqlite:///{folder.path / OWN}"
        cause = f"{VARIABLE} says so" if now else "no other store was named"
        say(
            f"The MLflow store changes from {before or own} to {now or own}, because {cause}. "
            "The earlier store is not updated. Give --tracking-uri to choose."
        )
