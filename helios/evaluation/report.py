"""An evaluation as JSON, as tables and as one self-contained page."""

from pathlib import Path

from matplotlib.figure import Figure

from helios.core.serialization import write_versioned_json
from helios.evaluation.bootstrap import serialize_results
from helios.evaluation.evaluate import MATCHED, REAL, UNCHANGED, Direction, Evaluation
from helios.evaluation.pages import PAGE_NAME, RESULTS_NAME, add_legend, make_plot, write_page
from helios.evaluation.tables import Section, Table, print_tables, select_rows

NOTES = (
    "Under each figure: its 95% bootstrap interval over sequences, and n, in frames or, for AP, in true boxes.",
    "* Inflated: a Fréchet distance needs about five frames for each feature. Compare only figures of equal n.",
)
REFERENCES = (UNCHANGED, REAL)
SECTIONS = {  # a description, then prefixes of result keys
    "Realism": ("Do the outputs look like real frames of the target lighting?", "gap", "f", "k", "clip"),
    "Fidelity": ("Do the outputs keep their sources' content and labels?", "dino", "miou", "true_miou", "ap50"),
    "Exposure": ("Mean pixel value in 0..1. Closest to real against real is best.", "brightness", "top"),
}
AP_SECTIONS = {"AP50 ↑": ("By class, then by box height: up to 1/15 of the frame, up to 1/6, above.", "ap50_detr/")}
MAX_PLOTTED_FRAMES = 300


def build_tables(evaluation: Evaluation) -> list[Table]:
    """Return each direction's tables, with the methods first and the references last."""
    tables = []
    for domain, direction in evaluation.directions.items():
        names = sorted(direction.rows, key=REFERENCES.__contains__)
        for suffix, definitions in ((f" ({direction.sun:+g}°)", SECTIONS), (": AP50 by class and size", AP_SECTIONS)):
            sections = [
                Section(title, description, rows)
                for title, (description, *prefixes) in definitions.items()
                if (rows := select_rows(map(direction.rows.__getitem__, names), *prefixes))
            ]
            tables += [Table(f"To {domain}{suffix}", names, sections, REFERENCES)] if sections else []
    return tables


def print_report(evaluation: Evaluation) -> None:
    judges = [f"{role} judge: {name}" for role, name in evaluation.judges.items()]
    print_tables(build_tables(evaluation), [*NOTES, *judges])


def plot_trade_off(domain: str, direction: Direction) -> Figure:
    key = next(key for key in direction.rows[UNCHANGED] if key.endswith("_struct"))
    points = {name: (row[key], row["gap_closed"]) for name, row in direction.rows.items() if key in row}
    figure, axes = make_plot(f"Realism against fidelity, to {domain}", *(axis.label for axis in points[UNCHANGED]))
    styles = dict.fromkeys(points, "o") | {UNCHANGED: "kx", MATCHED: "k^"}  # models get the same colors in every plot
    add_legend(figure, {name: axes.plot(x.value, y.value, styles[name])[0] for name, (x, y) in points.items()})
    return figure


def plot_brightness(evaluation: Evaluation) -> Figure:
    real = evaluation.real_brightness[:: -(-len(evaluation.real_brightness) // MAX_PLOTTED_FRAMES)]
    figure, axes = make_plot("Brightness against altitude", "solar altitude (°)", "mean brightness")
    lines = {"real frames": axes.plot(*zip(*real, strict=True), "+", color="0.6")[0]}
    lines |= {name: axes.plot(*zip(*points, strict=True), ".-")[0] for name, points in evaluation.sweeps.items()}
    add_legend(figure, lines)
    return figure


def write_report(evaluation: Evaluation, directory: Path) -> None:
    """Write results.json and report.html into `directory`."""
    results = {
        f"to_{domain}": {"sun": direction.sun, "rows": serialize_results(direction.rows)}
        for domain, direction in evaluation.directions.items()
    }
    fields = {"judges": evaluation.judges, **results, "brightness_by_altitude": evaluation.sweeps}
    write_versioned_json(directory / RESULTS_NAME, "results", **fields)
    plots = [*(plot_trade_off(*item) for item in evaluation.directions.items()), plot_brightness(evaluation)]
    context = {"evaluation": evaluation, "tables": build_tables(evaluation), "plots": plots, "notes": NOTES}
    write_page(
        directory / PAGE_NAME, "report.html", title=f"Relighting scores on {evaluation.manifest.name}", **context
    )
