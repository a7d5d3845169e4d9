"""The bundled model's graphs against its torch modules. `python tools/bundle.py` regenerates the graphs."""

import json
import multiprocessing
import os
import shutil
import subprocess
import sys
from itertools import product

import numpy as np
import pytest
import torch
from conftest import EXAMPLE_IMAGE, REPOSITORY
from PIL import Image

from helios import HeliosError, Relighter, relight_files
from helios.models.checkpoint import read_tensors, write_tensors
from helios.runtime import graph_backend, session
from helios.runtime.graph_backend import GraphBackend

pytestmark = pytest.mark.skipif(not session.import_onnxruntime(), reason="ONNX Runtime is not installed")


@pytest.fixture(scope="module")
def bundled():
    return Relighter(device="cpu", objects=False)


@pytest.fixture(scope="module")
def torch_relighter():
    relighter = Relighter(device="cpu", objects=False)
    relighter.graph_backend = None
    return relighter


@pytest.fixture
def model_copy(bundled, tmp_path):
    return shutil.copytree(bundled.directory, tmp_path / "model")


def load_example(size=(320, 180)):
    """Return the example with a traffic light and with noise, which shows any misalignment of the detail."""
    image = Image.open(EXAMPLE_IMAGE)
    image.paste((30, 30, 30), (632, 80, 648, 120))
    image.paste((255, 40, 30), (637, 97, 643, 103))
    pixels = np.asarray(image.resize(size))
    return (pixels + np.random.default_rng(0).normal(0, 6, pixels.shape)).clip(0, 255).astype(np.uint8)


def run_script(script, *arguments):
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    environment["CUDA_VISIBLE_DEVICES"] = ""
    return subprocess.check_output([sys.executable, "-c", script, *arguments], text=True, env=environment).split()


@pytest.mark.parametrize(
    ("size", "sun", "options"),
    [
        ((1280, 720), -12, {}),
        ((1280, 720), 30, {}),
        ((1242, 375), -5, {"lights": 0.3}),
        ((333, 777), 2.5, {}),
        ((2561, 1439), -20, {"headlamps": False}),
        ((640, 360), -15, {"variety": 1, "seed": 3}),
        ((640, 360), 12, {"variety": 0.5, "reference": EXAMPLE_IMAGE}),
        ((64, 48), 90, {}),
        ((1500, 90), -90, {"lights": 0}),
        ((2, 3000), -8, {}),
        ((1, 1), 0, {}),
    ],
)
@pytest.mark.parametrize("exposure", [1, 0.12], ids=["day", "dark"])
def test_graphs_match_torch_within_two_levels(bundled, torch_relighter, size, sun, options, exposure):
    assert bundled.graph_backend, "the graphs are stale: run tools/bundle.py"
    image = (exposure * load_example(size)).astype(np.uint8)
    expected = torch_relighter(image, sun, **options)
    error = np.abs(np.int16(bundled(image, sun, **options)) - expected)
    assert error.max() <= 2 and error.mean() < 0.02


@pytest.mark.parametrize("size", [(1280, 720), (333, 777), (1, 1)])
def test_albedo_graph_matches_torch_within_one_level(bundled, torch_relighter, size):
    image = load_example(size)
    assert np.abs(np.int16(bundled.albedo(image)) - torch_relighter.albedo(image)).max() <= 1


def test_graphs_store_no_weights(bundled):
    assert 0 < sum(path.stat().st_size for path in bundled.directory.glob("*.onnx")) < 500_000


def test_graph_backend_takes_every_uint8_type_and_batches(bundled):
    first, second = load_example(), load_example()[::-1, ::-1]
    expected = np.stack([bundled(first, -12), bundled(second.copy(), 3)])
    assert np.array_equal(bundled(np.stack([first, second]), torch.tensor([-12, 3])), expected)
    assert np.array_equal(bundled(second, np.float32(3)), expected[1])
    assert np.array_equal(bundled(Image.fromarray(first), -12), expected[0])
    tensor = torch.from_numpy(np.stack([first, second])).permute(0, 3, 1, 2)
    assert np.array_equal(bundled(tensor, [-12, 3]).permute(0, 2, 3, 1), expected)
    assert np.array_equal(bundled(tensor[0], -12).permute(1, 2, 0), expected[0])
    assert bundled(expected[:0], -12).shape == (0, 180, 320, 3)


@pytest.mark.parametrize(
    ("image", "options", "cause"),
    [
        (np.zeros((4, 4, 3), np.uint8), {"sun": 91}, "between -90 and 90"),
        (np.zeros((4, 4, 3), np.uint8), {"sun": "12"}, "number of degrees"),
        (np.zeros((4, 4, 3), np.uint8), {"sun": [1, 2]}, "2 altitudes for 1 images"),
        (np.zeros((4, 4, 4), np.uint8), {}, r"\(H, W, 3\)"),
        (np.zeros((0, 4, 3), np.uint8), {}, "1×1"),
        (torch.zeros(4, 4, 3, dtype=torch.uint8), {}, r"\(3, H, W\)"),
    ],
)
def test_graph_backend_names_invalid_input(bundled, image, options, cause):
    with pytest.raises(HeliosError, match=cause):
        bundled(image, **{"sun": 0} | options)


def test_sweep_analyzes_the_scene_once_and_equals_single_calls(bundled, monkeypatch):
    image, altitudes, calls = load_example(), [30, 0, -12], []
    expected, analyze_scene = [bundled(image, sun) for sun in altitudes], bundled.graph_backend.analyze_scene
    monkeypatch.setattr(bundled.graph_backend, "analyze_scene", lambda x: calls.append(x) or analyze_scene(x))
    assert np.array_equal(list(bundled.sweep(image, altitudes)), expected) and len(calls) == 1


def test_output_is_independent_of_the_thread_count(bundled, monkeypatch):
    image, outputs = load_example((640, 360)), []
    for count in (1, 3):
        monkeypatch.setattr(graph_backend, "get_thread_count", lambda count=count: count)
        outputs.append(bundled(image, -12))
    assert np.array_equal(*outputs)


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_forked_child_does_not_use_the_sessions_of_its_parent(bundled, monkeypatch):
    monkeypatch.setattr(graph_backend, "get_thread_count", lambda: 2)
    image, backend = load_example(), bundled.graph_backend
    expected, parent_session = bundled(image, -12), backend.get_session("scene", 2)

    def check_in_child():
        assert backend.get_session("scene", 2) is not parent_session and np.array_equal(bundled(image, -12), expected)

    child = multiprocessing.get_context("fork").Process(target=check_in_child, daemon=True)
    child.start()
    child.join(300)
    assert child.exitcode == 0


FORK_SCRIPT = """
import os, signal, sys, numpy, helios, helios.runtime.graph_backend as backend
backend.get_thread_count = lambda: 2
relighter, image = helios.Relighter(), numpy.zeros((90, 160, 3), numpy.uint8)
relighter(image, -12)
for call_count in (0, 1):
    if not (pid := os.fork()):
        signal.alarm(60)
        list(relighter.sweep(image, [-12] * call_count))
        sys.exit()
    print(os.waitpid(pid, 0)[1], flush=True)
"""


def test_forked_child_exits_after_a_two_thread_call_in_its_parent():
    assert run_script(FORK_SCRIPT) == ["0", "0"]


@pytest.mark.skipif(not shutil.which("git"), reason="needs git on PATH")
def test_checkout_with_autocrlf_keeps_the_graph_backend(model_copy, tmp_path):
    shutil.copy(REPOSITORY / ".gitattributes", model_copy)
    for arguments in (["init"], ["add", "."], ["checkout-index", "--all", f"--prefix={tmp_path / 'clone'}/"]):
        subprocess.run(
            ["git", "-c", "core.autocrlf=true", "-c", "core.compression=0", *arguments], cwd=model_copy, check=True
        )
    assert graph_backend.load_graph_backend(tmp_path / "clone")


def test_edited_config_is_not_served_by_the_graphs(bundled, model_copy):
    assert Relighter(model_copy, "cpu").graph_backend
    record, image = json.loads((model_copy / "config.json").read_text()), load_example()
    record["model"]["sun"]["dial"] = {"20": [0.8] * 9, "-20": [0.3] * 9}
    (model_copy / "config.json").write_text(json.dumps(record))
    assert np.abs(np.int16(Relighter(model_copy, "cpu", False)(image, -20)) - bundled(image, -20)).mean() > 2


def test_other_weights_are_not_served_by_the_graphs(model_copy):
    weights = read_tensors(model_copy / "model.safetensors")
    write_tensors(
        model_copy / "model.safetensors", weights | {"decoder.gain.tail.bias": 1 + weights["decoder.gain.tail.bias"]}
    )
    assert not Relighter(model_copy, "cpu").graph_backend


RELIGHT_SCRIPT = """
import os, sys, numpy, helios
from PIL import Image
relighter, image = helios.Relighter(), Image.open(sys.argv[1])
assert numpy.mean(relighter(image, -12)) < 0.5 * numpy.mean(image) > relighter(numpy.asarray(image), -12).mean()
print("torch" in sys.modules, os.environ["ORT_DISABLE_TELEMETRY"])
"""


def test_relighter_imports_no_torch_and_disables_telemetry():
    assert run_script(RELIGHT_SCRIPT, EXAMPLE_IMAGE) == ["False", "1"]


def test_relighter_uses_torch_without_onnxruntime():
    assert run_script("import sys; sys.modules['onnxruntime'] = None" + RELIGHT_SCRIPT, EXAMPLE_IMAGE)[0] == "True"


@pytest.mark.parametrize("options", [[], ["--variety", "1", "--camera", "--reference", EXAMPLE_IMAGE]])
def test_relight_command_imports_no_torch(tmp_path, options):
    script = "import sys; from helios.cli.relight import app; app(standalone_mode=False); print('torch' in sys.modules)"
    output = tmp_path / "night.jpg"
    assert run_script(script, EXAMPLE_IMAGE, "--sun", "-5", "-o", output, *options) == [str(output), "False"]


def test_relight_files_analyzes_each_frame_once_for_all_altitudes(bundled, tmp_path, monkeypatch):
    images, calls, analyze_scene = {"a": load_example(), "b": load_example()[::-1]}, [], GraphBackend.analyze_scene
    for name, image in images.items():
        Image.fromarray(image).save(tmp_path / f"{name}.png")
    monkeypatch.setattr(GraphBackend, "analyze_scene", lambda *x: calls.append(x) or analyze_scene(*x))
    relight_files([tmp_path / f"{name}.png" for name in images], sun="-12,3,30", device="cpu", objects="none")
    assert len(calls) == 2
    for (name, image), sun in product(images.items(), (-12, 3, 30)):
        assert np.array_equal(Image.open(tmp_path / f"{name}_sun{sun:+}.png"), bundled(image, sun))
