"""The encoding of the commands' output, and the names of a method's output files."""

import io
import sys
from pathlib import Path

import pytest

from helios import HeliosError
from helios.cli.command import create_app
from helios.evaluation.output_names import match_output_files
from helios.evaluation.tables import Table, print_tables


@pytest.mark.parametrize("encoding", ["cp1252", "cp437", "ascii"])
def test_redirected_output_is_utf8_under_a_legacy_code_page(monkeypatch, encoding):
    for name in ("stdout", "stderr"):
        monkeypatch.setattr(sys, name, io.TextIOWrapper(io.BytesIO(), encoding, write_through=True))
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)  # Typer replaces it
    app = create_app()

    @app.command()
    def print_text():
        print_tables([Table("AP ↑", ["夜"], [])], ["\udcff.jpg"])
        print("夜.jpg", file=sys.stderr)

    app([], standalone_mode=False)
    assert all(text in sys.stdout.buffer.getvalue().decode() for text in ("AP ↑", "夜", "\\udcff.jpg"))
    assert "夜.jpg" in sys.stderr.buffer.getvalue().decode()


def create_files(directory, *names):
    paths = [Path(directory, name) for name in names]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return paths


@pytest.mark.parametrize("output_directory", ["sources", "outputs"])
def test_outputs_may_have_an_altitude_suffix(tmp_path, output_directory):
    sources = create_files(tmp_path / "sources", "a/x.jpg", "b/x.jpg", "y.1.jpg", "z.jpg")
    names = "a/x_sun-20.jpg", "b/x_sun-20.jpg", "y.1_sun+7.5.png", "z_sun+10..-20.jpg"
    outputs = create_files(tmp_path / output_directory, *names)
    assert match_output_files(tmp_path / output_directory, sources, "output") == dict(
        zip(sources, outputs, strict=True)
    )


def test_outputs_at_several_altitudes_are_refused(tmp_path):
    source, *_ = create_files(tmp_path, "x.jpg", "outputs/x_sun-20.jpg", "outputs/x_sun-5.jpg")
    with pytest.raises(HeliosError, match=r"more than one output of .*\(x_sun-20, x_sun-5\)"):
        match_output_files(tmp_path / "outputs", [source], "output")
