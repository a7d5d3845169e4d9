import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from conftest import REPOSITORY, assert_single_line_error, invoke_cli, make_street_image, read_file_tree
from PIL import Image
from sample_scenes import ORBIT, write_mesh_scene

import helios
from helios.cli.cast import app
from helios.scenes.lights_file import format_lights

LIGHT = {"type": "spot", "position": [8, 2, 4], "direction": [0, 0, -1], "power": 200}


def write_lights(frame="world", **changes):
    light = {key: value for key, value in (LIGHT | changes).items() if value is not None}
    Path("lights.yaml").write_text(yaml.safe_dump({"frame": frame, "lights": [light]}))


@pytest.fixture
def cast(model_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_mesh_scene(Path("scene"))
    write_lights()
    return lambda line="scene -o out": invoke_cli(
        app, "--lights=lights.yaml", "--helios-model", model_directory, *line.split()
    )


@pytest.mark.parametrize("model", ["physical", "lume-compact"])
def test_cast_writes_what_the_api_returns(cast, relighter, model):
    assert (
        cast(f"scene --model {model} -o out --sun -12 --ambient 0.5 --view *2 --maps").stdout == "wrote 1 view to out\n"
    )
    assert {name for name in read_file_tree("out") if ".helios" not in name} == {
        "out/frame-000002.png",
        "out/maps/frame-000002.png",
    }
    scene_relighter = helios.SceneRelighter(helios.load_scene("scene", ["*2"]), model, relighter)
    expected = scene_relighter(helios.load_lights("lights.yaml"), -12, ambient=0.5)["frame-000002"]
    np.testing.assert_array_equal(Image.open("out/frame-000002.png"), expected)


def test_readme_command_lights_the_example(tmp_path):
    lights = REPOSITORY / "examples" / "lights.yaml"
    assert invoke_cli(app, "example", "--lights", lights, "--sun", -12, "-o", tmp_path).exit_code == 0
    view = helios.load_scene("example", "front").views[0]
    column, row = view.camera.project(np.array([10, 3, 0]))[0].astype(int)
    night = helios.Relighter()(view.image, -12, lights=0, headlamps=False)
    assert np.mean(Image.open(tmp_path / "front.png").getpixel((column, row))) > night[row, column].mean() + 25


def test_cast_replaces_only_its_own_results(cast):
    assert cast().exit_code == cast().exit_code == 0
    before = read_file_tree()
    assert "not an unedited result" in assert_single_line_error(cast("scene -o scene"))
    assert read_file_tree() == before


@pytest.mark.parametrize("edited_directory", ["out", "scene"])
def test_cast_keeps_a_retouched_result_and_the_result_of_another_image(cast, edited_directory):
    cast("scene -o out")
    path = Path(edited_directory, min(Path("out").glob("*.png")).name)
    image = Image.open(path)
    image.putpixel((0, 0), (1, 2, 3))
    image.save(path, exif=image.getexif())
    before = read_file_tree()
    assert "not an unedited result" in assert_single_line_error(cast("scene -o out"))
    assert read_file_tree() == before


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"position": [8, 0, 0.5]}, "light 1 at [8.0, 0.0, 0.5] is inside the geometry"),
        ({"position": [8000, 0, 4000]}, "m outside the scene"),
        ({"position": [1, 2]}, "lights.0.position"),
        ({"direction": None}, "light 1: type spot needs a direction"),
        ({"direction": [0, 0, 0]}, "direction must not be zero"),
        ({"type": "point"}, "type point has no direction"),
        ({"power": -1}, "power must be a number in 0.."),
        ({"color": [255, 200, 100]}, "color must be 3 numbers in 0..1"),
        ({"color": "warm"}, "unknown color specifier: 'warm'"),
        ({"colour": "red"}, "colour: unknown key"),
        ({"frame": "camera"}, "frame must be world or a loaded view"),
    ],
)
def test_cast_names_an_invalid_light(cast, changes, message):
    write_lights(**changes)
    assert message in assert_single_line_error(cast())
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("edit_pose", "changes", "message"),
    [
        (lambda pose: pose @ np.diag([1.2, 1, 1, 1]), {}, "view frame-000001: the pose is not rigid"),
        (lambda pose: pose @ np.diag([1, -1, 1, 1]), {}, "reflection"),
        (np.transpose, {}, "transposed"),
        (lambda pose: pose @ np.diag([1, -1, -1, 1]), {}, "view frame-000001 has no geometry"),
        (lambda pose: pose + 999 * np.outer(pose[:, 3] * (1, 1, 1, 0), (0, 0, 0, 1)), {"mesh_scale": 1000}, "unit"),
        (np.copy, {"mesh": "absent.ply"}, "absent.ply: No such file"),
        (np.copy, {"mesh": "frame-000001.png"}, "not a PLY"),
        (np.copy, {"views": []}, "views"),
    ],
)
def test_cast_names_an_invalid_scene(cast, edit_pose, changes, message):
    scene = yaml.safe_load((path := Path("scene/scene.yaml")).read_text())
    scene["views"][0]["camera_to_world"] = edit_pose(ORBIT["frame-000001"].camera_to_world).tolist()
    path.write_text(yaml.safe_dump(scene | changes))
    assert message in assert_single_line_error(cast())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("absent", "does not exist"),
        ("scene --model lume", "no Lume-Palette model at lume"),
        (".", "is not a scene"),
        ("scene --view a", "no view matches 'a'"),
    ],
)
def test_cast_names_an_invalid_argument(cast, line, message):
    assert message in assert_single_line_error(cast(f"{line} -o out"))


def test_lights_in_a_view_frame_are_converted_to_the_world(cast):
    write_lights("frame-000002", position=[0, 0, 41**0.5], direction=[1, 0, 0], color="#ff8000")
    (light,) = helios.load_lights("lights.yaml", helios.load_scene("scene"))
    np.testing.assert_allclose([light.position, light.direction], [(8, 0, 0), (0, -1, 0)], atol=1e-9)
    np.testing.assert_allclose(light.color, (1, 0.216, 0), atol=1e-3)


def test_format_lights_round_trips(tmp_path):
    lights = [
        helios.PointLight(position=(1, 2, 3), power=1e-5, size=0.5),
        helios.SpotLight(position=np.zeros(3), direction=[0, 1, 0], power=2, color=(1, 0.5, 0), angle=30, blend=1),
        helios.AreaLight(position=(0, 0, -4), direction=(1, 1, 0), power=3e6, size=2),
    ]
    (tmp_path / "lights.yaml").write_text(format_lights(lights))
    assert helios.load_lights(tmp_path / "lights.yaml") == lights


def test_cast_without_mitsuba_names_the_extra_and_star_import_works():
    script = "import sys; sys.modules['mitsuba'] = None; from helios import *; from helios.cli.cast import app; app()"
    result = subprocess.run([sys.executable, "-c", script, "example", "--lights=a", "--out=b"], capture_output=True)
    assert result.stderr == b"error: this needs mitsuba: install helios-relight[lights]\n"


def test_cast_names_too_few_views_for_the_model(cast, monkeypatch):
    monkeypatch.setattr("helios.methods.lume.Caster.min_view_count", 4)
    assert "needs 4 or more views, got 2" in assert_single_line_error(cast())


def test_lights_file_holds_sun_and_ambient_and_flags_override_them(cast):
    def run_cast(flags):
        assert cast(f"scene --model physical --view *2 -o out {flags}").exit_code == 0
        return Image.open("out/frame-000002.png").tobytes()

    day, night = run_cast("--sun 0 --ambient 1"), run_cast("--sun -12 --ambient 0.5")
    Path("lights.yaml").write_text(yaml.safe_dump({"sun": -12, "ambient": 0.5, "lights": [LIGHT]}))
    assert run_cast("") == night != day == run_cast("--sun 0 --ambient 1")


@pytest.mark.parametrize(
    ("flags", "options"),
    [("--variety 1", {"variety": 1}), ("--camera", {"camera": True}), ("--reference a.png", {"reference": "a.png"})],
)
def test_photo_without_lights_equals_the_relighters_result(tmp_path, monkeypatch, flags, options):
    monkeypatch.chdir(tmp_path)
    (image := make_street_image(0)[0]).save("photo.png")
    make_street_image(1, "night")[0].save("a.png")
    Path("lights.yaml").write_text("lights: []")
    line = f"photo.png --lights lights.yaml --model physical --seed 3 -o out {flags}".split()
    assert invoke_cli(app, *line, "--sun", -12).exit_code == 0
    plain, expected = (helios.Relighter()(image, -12, seed=3, lights=0, headlamps=False, **x) for x in ({}, options))
    assert plain.tobytes() != expected.tobytes() == Image.open("out/photo.png").tobytes()
    if "camera" not in options:
        assert "need its altitude" in assert_single_line_error(invoke_cli(app, *line))
