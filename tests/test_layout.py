"""The import rules of docs/architecture.md."""

import ast
import re
import subprocess
import sys

import pytest
from conftest import REPOSITORY

PACKAGE = REPOSITORY / "helios"
LAYERS = [  # from the top; a module imports only from its own layer and from later ones
    {"cli"},
    {"apps"},
    {"batch"},
    {"evaluation"},
    {"transforms", "visualization", "albedo_editing", "export", "multiview"},
    {"relighter", "camera"},
    {"runtime"},
    {"methods"},
    {"training"},
    {"models"},
    {"scenes"},
    {"data"},
    {"media"},
    {"core"},
]
LAYER_INDICES = {name: index for index, layer in enumerate(LAYERS) for name in layer}


def list_source_files(name):
    return sorted([*PACKAGE.glob(f"{name}.py"), *PACKAGE.glob(f"{name}/**/*.py")])


def find_imported_subpackages(path):
    """Yield the children of `helios` that the file imports, at any indentation."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = (prefix + alias.name for alias in node.names)
            yield from (name.split(".")[1] for name in names if name.startswith("helios."))


def test_layout_assigns_every_module_to_a_layer():
    names = {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")}
    assert names - {"__init__"} == LAYER_INDICES.keys()


@pytest.mark.parametrize("name", LAYER_INDICES)
def test_imports_point_down_the_layout(name):
    for path in list_source_files(name):
        upward = {x for x in find_imported_subpackages(path) if LAYER_INDICES.get(x, -1) < LAYER_INDICES[name]}
        assert not upward, path


def test_layers_below_methods_name_no_method():
    for name in set().union(*LAYERS[LAYER_INDICES["methods"] + 1 :]):
        for path in list_source_files(name):
            assert not re.search(r"\bHELIOS\b|Helios(?!Error)|helios\.methods", path.read_text()), path


def test_inference_imports_no_training_code(model_directory):
    script = "import sys, helios, torch; helios.Relighter(sys.argv[1])(torch.rand(3, 8, 8), 0); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, model_directory], text=True).split()
    assert "helios.methods.helios.model" in modules
    assert not [name for name in modules if re.match(r"helios\..*training", name)]
