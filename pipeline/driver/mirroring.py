"""What a run folder remembers of its MLflow store, and what it uploads there."""

import os

from pipeline.errors import expanded
from pipeline.plan.resolved import Plan
from pipeline.store.folder import RunFolder
from pipeline.tables.table import render_table
from pipeline.tracking.mirror import sync, without_password


def stored_uri(given: str | None, folder: RunFolder) -> str | None:
    """The store as the plan keeps it: valid from any directory, free of passwords, and None for the folder's own."""
    uri = given or os.environ.get("MLFLOW_TRACKING_URI")
    if uri and uri.startswith("sqlite:///"):
        database = expanded(uri.removeprefix("sqlite:///")).absolute()
        return None if database == folder.path / "mlflow.db" else f"sqlite:///{database}"
    return without_password(uri) if uri else None


def remembered_uri(given: str | None, plan: Plan) -> str | None:
    """The store to go on with. The environment may hold the password that the plan does not."""
    ambient = os.environ.get("MLFLOW_TRACKING_URI")
    return given or (ambient if ambient and without_password(ambient) == plan.tracking_uri else plan.tracking_uri)


def artifacts_of(folder: RunFolder) -> dict[str, bytes]:
    files = {
        "table.txt": render_table([folder], "text").encode(),
        "table.md": render_table([folder], "markdown").encode(),
        "table.tex": render_table([folder], "latex").encode(),
        "table.csv": render_table([folder], "csv").encode(),
    }
    report = folder.path / "report.html"
    return files | ({report.name: report.read_bytes()} if report.exists() else {})


def synchronise(folder: RunFolder, uri: str | None, experiment: str | None) -> int:
    remembered = remembered_uri(None, folder.plan)
    # Asking for a mirror of a run that had none means the default one.
    uri = uri or (None if remembered == "none" else remembered)
    return sync(folder, uri, experiment or folder.plan.experiment, lambda: artifacts_of(folder))
