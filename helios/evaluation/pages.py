"""Self-contained HTML pages, with their images and plots as data URLs."""

import base64
import io
from collections.abc import Mapping
from pathlib import Path

import jinja2
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from helios.core.files import write_bytes_atomic
from helios.evaluation.tables import format_cell

RESULTS_NAME, PAGE_NAME = "results.json", "report.html"
THUMBNAIL_SIZE = (960, 960)


def encode_data_url(image: Image.Image | Figure) -> str:
    file = io.BytesIO()
    if isinstance(image, Figure):
        image.savefig(file, format="svg", metadata={"Date": None})
    else:
        image.save(file, "JPEG", quality=80)
    subtype = "svg+xml" if isinstance(image, Figure) else "jpeg"
    return f"data:image/{subtype};base64,{base64.b64encode(file.getvalue()).decode()}"


def make_plot(title: str, xlabel: str, ylabel: str) -> tuple[Figure, Axes]:
    """Return an empty plot. Arrows in the labels become words, as the y label's rotation would turn them."""
    figure = Figure((5.2, 4.4), layout="constrained")
    axes = figure.subplots()
    xlabel, ylabel = (
        label.replace("↑", "(higher is better)").replace("↓", "(lower is better)") for label in (xlabel, ylabel)
    )
    axes.set(title=title, xlabel=xlabel, ylabel=ylabel)
    axes.grid(alpha=0.3)
    return figure, axes


def add_legend(figure: Figure, handles: Mapping[str, Artist]) -> None:
    """Add a legend below the axes. Names are literal text, and a long one keeps its end, where paths differ."""
    names = [name if len(name) <= 32 else f"…{name[-31:]}" for name in handles]
    legend = figure.legend(list(handles.values()), names, loc="outside lower center", ncols=2, fontsize="small")
    for text in legend.get_texts():
        text.set_parse_math(False)


def write_page(path: Path, template_name: str, **context: object) -> None:
    """Render a template of templates/ with `context`, whose strings are escaped."""
    templates = jinja2.Environment(loader=jinja2.PackageLoader("helios.evaluation"), autoescape=True, trim_blocks=True)
    templates.filters |= {"url": encode_data_url, "cell": format_cell}
    write_bytes_atomic(path, templates.get_template(template_name).render(context).encode(errors="replace"))
