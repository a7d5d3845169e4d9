"""Robustness results as JSON, as tables and as one self-contained page."""

from collections import Counter
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from helios.core.serialization import write_versioned_json
from helios.evaluation.bootstrap import MetricResult, serialize_results
from helios.evaluation.pages import PAGE_NAME, RESULTS_NAME, THUMBNAIL_SIZE, add_legend, make_plot, write_page
from helios.evaluation.robustness.results import FAILURE_RATIO, Failure, RobustnessResults
from helios.evaluation.robustness.sources import REAL_NIGHT, SOURCE, Condition, Renderer
from helios.evaluation.tables import Section, Table, select_rows
from helios.media.images import load_image

REFERENCE_NAMES: dict[Condition, str] = {SOURCE: "unchanged", REAL_NIGHT: "real nights"}
EXAMPLE_COUNT, MAX_CURVES = 9, 10
FAILURE_PERCENT = round(100 * (1 - FAILURE_RATIO))
NOTE = "Under each figure: its 95% bootstrap interval over sequences, and n, in true boxes or, for IoU, in frames."


def get_main_metrics(results: RobustnessResults) -> dict[str, str]:
    """Return the label of each metric that is not of one class or size, by key."""
    return {key: result.label for key, result in results.metrics[SOURCE].items() if "/" not in key}


def build_table(results: RobustnessResults) -> Table:
    columns, main = list(results.metrics.values()), get_main_metrics(results)
    sections = [Section("Overall", "", select_rows(columns, ""))]
    for key, label in main.items():
        for group in ("class", "size"):
            if rows := select_rows(columns, f"{key}/{group}/"):
                sections.append(Section(f"{label.removeprefix('m')} by {group}", "", rows))
    names = [REFERENCE_NAMES.get(condition) or f"{condition:+g}°" for condition in results.metrics]
    return Table(results.predictor, names, sections, list(REFERENCE_NAMES.values()))


def describe_first_failure(results: RobustnessResults) -> str:
    """Return a sentence that names the class that fails at the highest altitude."""
    if not any(results.score_classes(SOURCE)):
        return "The predictor finds nothing in the unchanged frames, so nothing can break."
    if not (failures := results.rank_class_failures()):
        score = "detected objects" if results.boxes else "IoU"
        return f"No class loses {FAILURE_PERCENT}% of its {score} down to {results.altitudes[-1]:+g}°."
    index, sun, before, after = failures[0]
    loss = f"it loses {before - after} of its {before} detected objects"
    loss = loss if results.boxes else f"its IoU falls from {before:.2f} to {after:.2f}"
    return f"The first class to break is {results.classes[index]}, at {sun:+g}°: {loss}."


def describe_class_differences(results: RobustnessResults) -> list[str]:
    """Return a sentence on each row in which real nights average other classes than the day frames do."""
    if REAL_NIGHT not in results.scores:
        return []
    sentences, day, night = [], results.scores[SOURCE], results.scores[REAL_NIGHT]
    main_key = next(iter(day.metrics), None)  # AP50 has the classes of AP
    for key, day_classes in day.class_values.items():
        metric, *_ = key.split("/")
        night_classes = night.class_values[key]
        if metric == main_key and day_classes and night_classes and day_classes.keys() != night_classes.keys():
            differences = [
                f"only {title} have {', '.join(sorted(names))}"
                for title, names in (
                    ("the day frames", day_classes.keys() - night_classes.keys()),
                    ("real nights", night_classes.keys() - day_classes.keys()),
                )
                if names
            ]
            rows = "Overall" if key == metric else f"For {day.metrics[key].label} objects"
            sentences.append(f"{rows}, the columns average different classes: {'; '.join(differences)}.")
    return sentences


def describe_drop(results: RobustnessResults) -> list[str]:
    """Return a sentence on each overall or per-class metric that is significantly lower on real nights."""
    sentences, main = [], get_main_metrics(results)
    for key, fraction in results.compute_drop_fractions().items():
        metric, _, subset = key.partition("/")
        if not subset.startswith("size/"):
            label = f"{main[metric]} ({fraction.label})" if subset else main[metric]
            ratio = f"{fraction.value:.0%} ({fraction.low:.0%} to {fraction.high:.0%})"
            sentences.append(f"{label}: the drop at {results.altitudes[-1]:+g}° is {ratio} of the drop on real nights.")
    return sentences


def plot_curves(results: RobustnessResults, title: str, ylabel: str, keys: list[str]) -> Figure:
    """Plot each of `keys` as the sun sets, between the unchanged frames and the real nights."""
    figure, axes = make_plot(title, "solar altitude (°)", ylabel)
    suns, handles = results.altitudes, {}
    margin = 0.22 * (suns[0] - suns[-1]) or 1
    references = {SOURCE: suns[0] + margin, REAL_NIGHT: suns[-1] - margin}

    def unpack(result: MetricResult) -> list[float]:
        return [result.value if x is None else x for x in (result.value, result.low, result.high)]

    for key in keys:
        values, lows, highs = np.transpose([unpack(results.metrics[sun][key]) for sun in suns])
        (line,) = axes.plot(suns, values, ".-")
        axes.fill_between(suns, lows, highs, color=line.get_color(), alpha=0.2 / len(keys) ** 0.5, linewidth=0)
        handles[results.metrics[SOURCE][key].label] = line
        for condition, x in references.items():
            if result := results.metrics.get(condition, {}).get(key):
                axes.plot([x] * 3, unpack(result), "D-", markevery=[0], color=line.get_color(), alpha=0.8)
    ticks = {x: f"{x:g}" for x in suns[:: -(-len(suns) // 8)]}
    ticks |= {x: REFERENCE_NAMES[key].replace(" ", "\n") for key, x in references.items() if key in results.metrics}
    axes.set_xticks(list(ticks), list(ticks.values()), fontsize="small")
    axes.set_ylim(bottom=0)
    axes.invert_xaxis()
    add_legend(figure, dict(handles))
    return figure


def build_plots(results: RobustnessResults) -> list[Figure]:
    main, source = get_main_metrics(results), results.metrics[SOURCE]
    plots = [plot_curves(results, "Overall", " and ".join(main.values()), list(main))]
    key, label = next(iter(main.items()))
    for group in ("class", "size"):
        if keys := [name for name in source if name.startswith(f"{key}/{group}/")]:
            keys = sorted(keys, key=lambda name: -source[name].n)[:MAX_CURVES]
            plots.append(plot_curves(results, f"By {group}", label.removeprefix("m"), keys))
    return plots


def render_example(results: RobustnessResults, renderer: Renderer, failure: Failure) -> tuple:
    """Return a frame unchanged and where it fails, a caption, and the labels of the objects detected in the source.

    Those objects are outlined. A label is a class, whether the object is lost, and its left and top in 0..1.
    """
    index, sun, before, after = failure
    path, images = results.paths[index], []
    decoded = load_image(path)
    source, conditions = decoded.oriented_rgb, list[Condition]([SOURCE, sun])
    rows = np.flatnonzero(results.scores[SOURCE].detected[index]) if results.boxes else ()
    for condition, image in zip(conditions, renderer.render(path, decoded, conditions), strict=True):
        image.thumbnail(THUMBNAIL_SIZE, Image.Resampling.LANCZOS)
        for row in rows:
            color = "lime" if results.scores[condition].detected[index][row] else "red"
            corners = results.boxes[index][row, 1:] * image.width / source.width
            ImageDraw.Draw(image).rectangle(corners.tolist(), outline=color, width=2 if color == "red" else 1)
        images.append(image)
    labels = []
    for row in rows:
        label, left, top, *_ = results.boxes[index][row].tolist()
        is_lost = not results.scores[sun].detected[index][row]
        labels.append((results.classes[int(label)], is_lost, left / source.width, top / source.height))
    score = f"{before - after} of {before} objects lost" if results.boxes else f"mIoU {before:.2f} → {after:.2f}"
    return *images, f"{path.name} · at {sun:+g}°: {score}", labels


def write_report(results: RobustnessResults, renderer: Renderer, directory: Path) -> None:
    """Write results.json and report.html into `directory`."""
    metrics, objects = serialize_results(results.metrics), results.list_objects()
    failures = results.rank_frame_failures()
    write_versioned_json(
        directory / RESULTS_NAME,
        "results",
        predictor=results.predictor,
        relighting=renderer.settings,
        source=metrics[SOURCE],
        curve=[{"sun": sun, "metrics": metrics[sun]} for sun in results.altitudes],
        real_night=metrics.get(REAL_NIGHT),
        fraction_of_real_drop=serialize_results(results.compute_drop_fractions()),
        frames=[{"image": str(results.paths[index]), "first_failed": sun} for index, sun, *_ in failures],
        objects=objects,
    )
    write_page(
        directory / PAGE_NAME,
        "robustness.html",
        title=f"{results.predictor} as the sun sets",
        results=results,
        camera=renderer.camera,
        first_failure=describe_first_failure(results),
        class_differences=describe_class_differences(results),
        drops=describe_drop(results),
        note=NOTE,
        table=build_table(results),
        plots=build_plots(results),
        first_missed=Counter(item["first_missed"] for item in objects if item["detected_in_source"]),
        failure_percent=FAILURE_PERCENT,
        examples=[render_example(results, renderer, failure) for failure in failures[:EXAMPLE_COUNT]],
    )
