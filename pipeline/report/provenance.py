"""What somebody needs in order to get the same results again."""

from typing import Any

from pipeline.grid.printing import as_yaml
from pipeline.plan.stream import Model
from pipeline.report.short_paths import ShortPaths
from pipeline.store.folder import RunFolder
from pipeline.tables.blocks import Block, Entry, grouped
from pipeline.tables.labels import listed
from pipeline.tables.protocols import outlier_settings


def provenance(folder: RunFolder, entries: list[Entry], paths: ShortPaths) -> dict[str, Any]:
    plan = folder.plan
    done = [(entry.stream, entry.result.usage) for entry in entries if entry.result and entry.folder is folder]
    facts = [("Dataset", f"{plan.data.name} ({plan.data.kind}, {plan.data.classes} classes) at {plan.data.location}")]
    if plan.clean_data:
        facts.append(("Clean dataset", f"{plan.clean_data.name} at {plan.clean_data.location}"))
    if plan.probe_data:
        facts.append(("Probe dataset", f"{plan.probe_data.name} at {plan.probe_data.location}"))
    facts += [(f"Outliers {name}", f"{data.name} at {data.location}") for name, data in plan.outlier_data.items()]
    for label, model in {stream.model.label: stream.model for stream in plan.streams}.items():
        digests = listed(usage.weights_digest for stream, usage in done if stream.model.label == label)
        facts.append((f"Model {label}", f"{_origin(model)}, weights {digests}" if digests else _origin(model)))
    configured = [each for stream in plan.streams for each in (stream.model, stream.method)]
    for name, plugin in {each.name: each.plugin for each in configured if each.plugin}.items():
        facts.append((f"Plug-in {name}", f"code {plugin.code}, kept in the run folder as files/{plugin.bundle}"))
    facts.append(("Driver", _pairs(plan.environment)))
    workers = grouped(done, lambda pair: _pairs({**pair[1].environment, "threads": pair[1].threads}))
    facts += [(f"Workers of {len(own):,} streams", words) for words, own in workers.items()]

    parts = {(part.name, part.severity): part for stream in plan.streams for part in stream.parts}
    parts |= {
        (f"{part.name} of {outliers.dataset}", part.severity): part
        for stream in plan.streams
        if (outliers := stream.scenario.outliers)
        for part in stream.outlier_parts
    }
    described = [
        (name if severity is None else f"{name}, severity {severity}", f"{part.size:,} images, digest {part.digest}")
        for (name, severity), part in parts.items()
    ]
    return {
        "plan": plan,
        "path": folder.path,
        "grid": as_yaml(paths.in_grid(plan.grid)),
        "facts": facts,
        "parts": described,
    }


def settings(block: Block) -> list[tuple[str, str]]:
    """The first row's model and scenario, and then each row's method, with the defaults filled in."""
    setup = block.stream.shown_setup | outlier_settings(block.stream)
    shared = [
        (axis.title(), _pairs({key.partition(".")[2]: value for key, value in setup.items() if key.startswith(axis)}))
        for axis in ("model", "scenario")
    ]
    methods = [(row.label, row.stream.method) for row in block.rows]
    return shared + [(label, _pairs({"name": method.name, **method.settings})) for label, method in methods]


def _origin(model: Model) -> str:
    network = model.shown_architecture or model.name
    if model.recipe and not model.recipe.pretrained:
        return f"{network}, trained from random weights"
    origin = f"{network} from {model.checkpoint}" if model.checkpoint else network
    return f"{origin}, fine-tuned" if model.recipe else origin


def _pairs(values: dict[str, Any]) -> str:
    return ", ".join(f"{key}: {value}" for key, value in values.items())
