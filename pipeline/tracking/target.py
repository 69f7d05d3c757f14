"""Where a run folder is mirrored to."""

import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

from pipeline.errors import InputError, expanded
from pipeline.store.folder import RunFolder
from pipeline.tracking.database import OWN

VARIABLE = "MLFLOW_TRACKING_URI"
# Without these, MLflow reports its use to its makers and fetches a price list from GitHub.
OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
# By default, one call to a server that is down takes four minutes, and each run prints a link. Users may set these.
DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}

# A password may hold @ and /, so it ends at the last @. In host:5000/a@b there is none: that is a port and a path.
_PASSWORD = re.compile(r"(?P<user>(?:^|://)[^:/]*):(?!//|\d+/)(?P<secret>.*)(?=@)")
_IN_QUERY = re.compile(r"(?<=[?&;])(?:password|pwd|token)=(?P<secret>[^&;]*)[&;]?", re.IGNORECASE)


class TrackingError(InputError):
    """The tracking store cannot be used."""


def is_off(uri: str | None) -> bool:
    return _given(uri).lower() == "none"


def _given(uri: str | None) -> str:
    return (uri or os.environ.get(VARIABLE) or "").strip()


def without_password(uri: str) -> str:
    """The URI as it may be stored or shown."""
    return _PASSWORD.sub(r"\g<user>", _IN_QUERY.sub("", uri)).rstrip("?&;")


@dataclass(frozen=True, repr=False)
class Target:
    uri: str
    experiment: str
    database: Path | None  # The file, if the store is SQLite.

    @classmethod
    def of(cls, folder: RunFolder, uri: str | None, experiment: str | None) -> "Target | None":
        """None if tracking is off."""
        if is_off(uri):
            return None
        uri, database = _given(uri), None
        if not uri:
            database = folder.path / OWN
        elif uri.startswith("sqlite:///"):
            database = expanded(unquote(uri.removeprefix("sqlite:///").partition("?")[0])).absolute()
        elif uri.startswith("file:") or ("://" not in uri and uri != "databricks"):
            raise TrackingError(
                f"{without_password(uri)!r} is not a tracking URI that MLflow can write to. Give --tracking-uri or "
                "MLFLOW_TRACKING_URI as http://HOST:PORT, sqlite:///FILE or none."
            )
        target = cls(uri if database is None else f"sqlite:///{database}", experiment or folder.plan.name, database)
        if target.is_databricks and not re.fullmatch(r"(/[^/]+)+", target.experiment):
            example = shlex.quote(f"/Users/YOUR_LOGIN/{target.experiment.strip('/').rpartition('/')[2]}")
            raise TrackingError(
                f"On Databricks an experiment's name is an absolute path in the workspace, and {target.experiment!r} "
                f"is not. Add this to `deyo run`, `resume`, `submit` or `sync`: --experiment {example}"
            )
        return target

    def __repr__(self) -> str:
        return self.uri if self.database else without_password(self.uri)

    def redact(self, message: str) -> str:
        """Libraries quote the URI in their errors, whole or in pieces."""
        message = message.replace(self.uri, repr(self))
        for match in (*_PASSWORD.finditer(self.uri), *_IN_QUERY.finditer(self.uri)):
            if secret := match["secret"]:
                for spelling in (secret, unquote(secret), quote(secret, safe="")):
                    message = message.replace(spelling, "***")
        return message

    @property
    def is_databricks(self) -> bool:
        return self.uri.startswith("databricks")

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http:", "https:"))
