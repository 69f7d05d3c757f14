"""What each figure shows, as records. A figure is drawn from these alone, so its CSV is exactly its data."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from pipeline.files import Damaged
from pipeline.report.outlier_scores import histograms
from pipeline.report.pooled_predictions import ENTROPY_BINS, PLPD_BINS, PooledPredictions, part_of
from pipeline.report.sweeps import Sweep, headline, one_row_each, sweeps_in
from pipeline.scoring.curves import Curve, curve, window_ends
from pipeline.scoring.metrics import Metric
from pipeline.scoring.predictions import Predictions
from pipeline.scoring.statistics import mean_of
from pipeline.store.outcomes import Result
from pipeline.tables.blocks import Block, Entry, Row, grouped
from pipeline.tables.columns import Span, numbered, span_figures, visits_of
from pipeline.tables.flags import CONSTANT_ENERGY, FLAGS, scores_noise
from pipeline.tables.headings import told_apart
from pipeline.tables.means import overall
from pipeline.tables.metrics import default_metrics, metric_named

Record = dict[str, Any]

_AREAS = [(entropy, plpd) for entropy in ("high", "low") for plpd in ("low", "high", "not measured")]


@dataclass
class Chart:
    kind: str
    title: str
    caption: str
    records: list[Record]
    series: dict[str, Row]  # By the records' "method".
    axis: str = "Accuracy (%)"
    wide: bool = True  # Or half of the page.
    stages: dict[str, int] = field(default_factory=dict)  # In a continual stream, where each visit ends.
    subject: str = ""  # Tells a block's charts of one kind apart.


def charts_of(block: Block) -> list[Chart]:
    parts = len({entry.stream.corruption for entry in block.entries})
    block = one_row_each(block, sweeps := sweeps_in(block))
    pools = [found for row in block.rows if (found := PooledPredictions(row, parts)).streams]
    series = {found.label: found.row for found in pools}
    from_pools = [*_recorded(block, pools, series), _quartiles(block, pools, series)]
    from_pools += [_plane(pools, series), _calibration(pools)]
    every = [*_curves(block), _scores(block, pools), _by_visit(block), _probes(block), *from_pools, _cost(block)]
    charts = [chart for chart in every if chart.records]
    if sum(not chart.wide for chart in charts) % 2:
        charts[-1].wide = True  # It would stand beside a gap.
    for chart in charts if block.stream.scenario.outliers else ():
        chart.caption += " Outliers are left out." if chart.kind in ("quartiles", "plane", "calibration") else ""
    for chart in charts if sweeps else ():
        chart.caption += " Of each sweep only the best row is drawn, which is an oracle."
    return [chart for chart in _sweeps(block, sweeps) if chart.records] + charts


def speed_chart(blocks: list[Block]) -> Chart:
    """Of blocks that differ in their `stream_speed` alone. That is None where there is no limit."""
    records, series = [], {}
    for metric in default_metrics(blocks[0], timed=True):
        for block in sorted(blocks, key=lambda block: block.stream.scenario.stream_speed or 0):
            for mean in (mean for mean in overall(block, metric) if mean.mean is not None):
                series[mean.row.label] = mean.row
                place = {"method": mean.row.label, "metric": metric.heading}
                figure = {"mean": mean.mean, "std": mean.std, "n": len(mean.seeds), "marks": mean.signs}
                records.append({**place, "stream_speed": block.stream.scenario.stream_speed, **figure})
    caption = "Mean and standard deviation over seeds, for all parts together. Marks are the table's."
    return Chart("speeds", f"{headline(blocks[0]).title} against the stream's speed", caption, records, series)


def _scores(block: Block, pools: list[PooledPredictions]) -> Chart:
    records, series, caption = [], {}, ""
    score = outliers.score if (outliers := block.stream.scenario.outliers) else ""
    for found in pools if outliers else ():
        label = found.label
        if any(scores_noise(entry.stream, entry.result) for entry in found.row.entries):
            sign, meaning = FLAGS[CONSTANT_ENERGY]
            label, caption = f"{label} {sign}", f" {sign} {meaning}."
        series[label] = found.row
        records += [{"method": label, "score": score, **record} for record in histograms(found.row, score)]
    caption = (
        "A high score means known, so a method tells the two apart where they overlap little. All seeds and parts are "
        f"pooled, whereas AUROC is taken within each. The outermost bins include the tails.{caption}"
    )
    return Chart("scores", "Scores of known images and outliers", caption, records, series, "Share of its kind (%)")


def _sweeps(block: Block, sweeps: list[Sweep]) -> list[Chart]:
    metric, series = headline(block), {sweep.label: sweep.best for sweep in sweeps}
    lines = [record for sweep in sweeps for record in sweep.lines()]
    squares = [record for sweep in sweeps for record in sweep.squares()]
    caption = "Mean and standard deviation over seeds, for all parts together. Marks are the table's."
    held = dict.fromkeys(
        f"{r['setting']} of {r['method']} at {r['held']}" for r in lines if r["held"] and r["line"] == 1
    )
    caption += f" A strong line holds the other settings at their best: {'; '.join(held)}." if held else ""
    caption += " Faint lines are for their other values." if any(record["line"] > 1 for record in lines) else ""
    about = "The mean over seeds, for all parts together. The best square is bold, and is an oracle."
    return [
        Chart("sweeps", f"{metric.title} against each swept setting", caption, lines, series, metric.heading),
        Chart("pairs", f"{metric.title} against two settings", about, squares, series, metric.heading),
    ]


def _recorded(block: Block, pools: list[PooledPredictions], series: dict[str, Row]) -> list[Chart]:
    records: dict[str, list[Record]] = defaultdict(list)
    for found in pools:
        for (name, part, images), seeds in sorted(found.recorded.items(), key=lambda item: item[0][2]):
            if (mean := mean_of(seeds)) is not None:
                place = {"method": found.label, "corruption": part, "images": images}
                records[name].append({**place, "mean": mean, "n": len(seeds)})
    caption = "The mean over seeds, and over the images since the last point that have a value. True counts as 1."
    caption += " A point is left out if any seed has no finite mean there."
    stages = _stages(block)
    return [
        Chart("recorded", f"Recorded: {name}", caption, _by_part(block, own), series, name, stages=stages, subject=name)
        for name, own in records.items()
    ]


def _by_part(block: Block, records: list[Record]) -> list[Record]:
    """In the order of the table's columns."""
    visits = visits_of([entry.stream for entry in block.entries])
    order = {told_apart(visit.part): index for index, visit in enumerate(visits)}
    return sorted(records, key=lambda record: order.get(record["corruption"], 0))


def _curves(block: Block) -> list[Chart]:
    accuracy: list[Record] = []
    selected: list[Record] = []
    for row in block.rows:
        for entry in row.entries:
            if entry.result:
                place = {"method": row.label, "corruption": part_of(entry.stream), "seed": entry.stream.seed}
                place["collapsed"] = entry.result.scores.collapsed
                for images, right, share in _curve(entry, entry.result):
                    accuracy.append({**place, "images": images, "percent": right})
                    if share is not None:
                        selected.append({**place, "images": images, "percent": share})
    accuracy, selected = _by_part(block, accuracy), _by_part(block, selected)
    series, stages = {row.label: row for row in block.rows}, _stages(block)
    caption = "A faint line for each seed, and a strong one for their mean. A point covers the images since the last."
    caption += " This is the accuracy over all images, and not the group mean." if block.data.groups else ""
    caption += " Outliers count as seen, but not in the accuracy." if block.stream.scenario.outliers else ""
    caption += " A cross ends a stream that collapsed." if any(record["collapsed"] for record in accuracy) else ""
    learnt = "The share of images that passed a method's filters, and so took part in its updates."
    learnt += " A missed image counts as not selected." if block.stream.scenario.stream_speed else ""
    return [
        Chart("accuracy", "Accuracy along the stream", caption, accuracy, series, stages=stages),
        Chart("selected", "Samples selected", learnt, selected, series, "Selected (%)", stages=stages),
    ]


def _curve(entry: Entry, result: Result) -> Curve:
    """The stored one, unless an earlier release cut it into other windows."""
    stream, stored = entry.stream, result.scores.curve
    if [point[0] for point in stored] == window_ends(result.samples, stream.scenario):
        return stored
    try:
        table = entry.folder.predictions(stream, ["label", "prediction", "selected"])
        return curve(Predictions(table, entry.folder.plan.data.classes, ()), stream.scenario)
    except Damaged:  # `PooledPredictions` names the file.
        return []


def _stages(block: Block) -> dict[str, int]:
    stream = block.stream
    alike = all((row.stream.parts, row.stream.subset) == (stream.parts, stream.subset) for row in block.rows)
    if not stream.scenario.parts_in_turn or len(stream.parts) == 1 or isinstance(stream.subset, str) or not alike:
        return {}
    stages, visits = stream.scenario.stages(len(stream.parts)), stream.visits
    sizes = [min(part.size, stream.subset or part.size) for part in stream.parts]
    if stream.scenario.spans_severities:
        names = [told_apart(visit.part) for visit in visits]
    elif stream.scenario.repeats_parts:
        names = [str(stage.visit) for stage in stages]
    else:
        among = set(visits)
        names = [numbered(told_apart(visit.part), visit, among) for visit in visits]
    ends, outliers = accumulate(sizes[stage.part] for stage in stages), stream.scenario.outliers
    # Where outliers are shuffled in, each seed's visits end a little earlier or later than this.
    return {name: end + (outliers.count(end) if outliers else 0) for name, end in zip(names, ends, strict=True)}


def _by_visit(block: Block) -> Chart:
    records, error = [], metric_named("error")
    for row in block.rows:
        for stream, result in ((e.stream, e.result) for e in row.entries if e.result and e.stream.revisited):
            place = {"method": row.label, "seed": stream.seed, "collapsed": result.scores.collapsed}
            figures = span_figures(error, stream, result)
            for visit in range(1, stream.visit_count + 1):
                if (percent := figures[Span(visit=visit)]) is not None:
                    records.append({**place, "visit": visit, "percent": percent})
    caption = "A faint line for each seed, and a strong one for their mean. "
    if block.stream.scenario.spans_severities:
        caption += "A visit is one corruption at one severity."
    else:
        caption += "An error that grows from visit to visit shows a method that wears its model out."
    return Chart("visits", "Error by visit", caption, records, {row.label: row for row in block.rows}, "Error (%)")


def _probes(block: Block) -> Chart:
    records: list[Record] = []
    for row in block.rows:
        for stream, result in ((e.stream, e.result) for e in row.entries if e.result and e.stream.visit_count > 1):
            place = {"method": row.label, "seed": stream.seed, "collapsed": result.scores.collapsed}
            probes = enumerate(result.scores.probes)
            records += [{**place, "visit": visit, "percent": probe.accuracy} for visit, probe in probes]
    caption = "Accuracy on the probe's images after each visit. Visit 0 is before the stream. A fall is forgetting."
    return Chart("probes", "Forgetting", caption, records, {row.label: row for row in block.rows}, "Probe accuracy (%)")


def _share(images: float, right: float) -> Record:
    return {"images": int(images), "accuracy": float(100 * right / images)}


def _quartiles(block: Block, pools: list[PooledPredictions], series: dict[str, Row]) -> Chart:
    records, worst = [], []
    for found in pools:
        keys: dict[tuple[str, str | None], str] = {("All images", None): "quartiles"}
        if (group := found.worst_group(len(block.data.groups))) is not None:
            keys[("Worst group", block.data.groups[group])] = f"quartiles {group}"
            worst.append((block.data.groups[group], found.row.label))
        for (among, name), key in keys.items():
            place = {"method": found.label, "among": among, "group": name}
            counts = enumerate(found.counts[key].T, 1)
            records += [{**place, "quartile": number, **_share(*pair)} for number, pair in counts if pair[0]]
    caption = (
        "Each stream's images are ranked by entropy, and all seeds and parts are pooled. "
        "If entropy told which predictions to trust, accuracy would fall from left to right."
    )
    if worst:
        users = {name: [label for group, label in worst if group == name] for name, _ in worst}
        names = [f"{name} for {', '.join(labels)}" if len(users) > 1 else name for name, labels in users.items()]
        caption += f" The worst group is {'; '.join(names)}. Its images are ranked among themselves."
    return Chart("quartiles", "Accuracy by entropy quartile", caption, records, series, wide=bool(worst))


def _plane(pools: list[PooledPredictions], series: dict[str, Row]) -> Chart:
    records: list[Record] = []
    for found in pools:
        if "plane" not in found.counts or not found.counts["plane"].any():
            continue
        entropy, plpd = found.thresholds or (None, None)
        place = {"method": found.label, "entropy_threshold": entropy, "plpd_threshold": plpd}
        if found.thresholds:
            areas = zip(_AREAS, found.counts["areas"].T, strict=True)
            records += [{**place, "kind": "area", "entropy": e, "plpd": p, **_share(*n)} for (e, p), n in areas if n[0]]
        for index, pair in enumerate(found.counts["plane"].T):
            across, up = divmod(index, PLPD_BINS)
            centre = {"entropy": (across + 0.5) / ENTROPY_BINS, "plpd": (2 * up + 1 - PLPD_BINS) / PLPD_BINS}
            records += [{**place, "kind": "bin", **centre, **_share(*pair)}] if pair[0] else []
    caption = (
        "PLPD is how far the predicted class's probability falls when the object's shape is destroyed. "
        "All seeds and parts are pooled, and larger dots hold more images. "
        "A method with both filters on learns from the upper left."
    )
    panels = grouped(records, lambda record: record["method"]).values()
    if any(map(mostly_unmeasured, panels)):
        caption += (
            " PLPD was measured only for images that passed the entropy filter, so the two areas on the right are "
            "counted as one. A labelled row with entropy_filter: false shows all four."
        )
    return Chart("plane", "Entropy and PLPD", caption, records, series, wide=len(panels) > 1)


def mostly_unmeasured(records: list[Record]) -> bool:
    """Whether a row's plane has high-entropy areas, and no PLPD to tell the two apart."""
    high = {r["plpd"]: r["images"] for r in records if r["entropy"] == "high" and r["entropy_threshold"] < 1}
    return bool(2 * high.get("not measured", 0) > sum(high.values()))


def _calibration(pools: list[PooledPredictions]) -> Chart:
    series, records = {}, []
    for found in pools:
        series[label := found.label if found.row.stream.method.calibrated else f"{found.label} §"] = found.row
        for images, confidence, right in found.counts["calibration"].T:
            if images:
                records.append(
                    {"method": label, "confidence": float(100 * confidence / images), **_share(images, right)}
                )
    caption = (
        "15 bins of confidence, over all seeds and parts. Below the diagonal a method is surer than it should be. "
        "Larger dots hold more images, and bins with under 0.2% of them are not drawn."
    )
    if not all(row.stream.method.calibrated for row in series.values()):
        caption += " § The outputs are not calibrated logits."
    return Chart("calibration", "Calibration", caption, records, series, wide=False)


def _cost(block: Block) -> Chart:
    pace = Metric("seconds", "", higher_is_better=False, read=lambda result: 1000 * result.seconds_per_image)
    means = [overall(block, metric) for metric in (headline(block), metric_named("passes_per_image"), pace)]
    series, records, waiting = {}, [], []
    for row, score, passes, time in zip(block.rows, *means, strict=True):
        if score.mean is None or passes.mean is None:
            waiting.append(row.label)
            continue
        shared = "¶" if "shared_device" in time.flags else ""
        series[label := " ".join(filter(None, [row.label, score.signs, shared]))] = row
        cost = {"passes_per_image": passes.mean, "milliseconds_per_image": time.mean}
        records.append({"method": label, "mean": score.mean, "std": score.std, "n": len(score.seeds), **cost})
    caption = "Mean and standard deviation over seeds. A pass is one image going forward or backward."
    caption += f" Left out until a seed has finished every part: {', '.join(waiting)}." if waiting else ""
    return Chart("cost", "Accuracy against cost", caption, records, series, headline(block).heading, wide=False)
