import shutil

import nbclient
import nbformat
import pytest
from conftest import BIN_DIRECTORY, EXAMPLE_IMAGE, REPOSITORY


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tour", "lights", "training"])
def test_notebook_runs_and_displays_images(name, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{BIN_DIRECTORY}:/usr/bin:/bin")
    shutil.copytree(EXAMPLE_IMAGE.parent, tmp_path / "examples")
    (tmp_path / "notebooks").mkdir()
    notebook = nbformat.read(REPOSITORY / "notebooks" / f"{name}.ipynb", 4)
    nbclient.execute(notebook, cwd=tmp_path / "notebooks")
    assert sum("image/png" in out.get("data", {}) for cell in notebook.cells for out in cell.get("outputs", [])) >= 2
