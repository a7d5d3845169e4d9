"""The scene generator, the pairs mixed from its scenes, and the MIT Multi-Illumination loader."""

import numpy as np
import pytest
import torch
from conftest import assert_single_line_error, invoke_cli, read_file_tree
from PIL import Image

from helios import HeliosError
from helios.cli.data import app
from helios.methods.lume.config import PALETTE_DIRECTIONS
from helios.methods.lume.training.dataset import BatchDataset, list_scenes, select_sample_loader
from helios.methods.lume.training.layouts import Layout, sample_room, sample_street
from helios.methods.lume.training.materials import Material
from helios.methods.lume.training.multi_illumination import list_flash_scenes, load_flash_sample
from helios.methods.lume.training.rendered_scenes import RenderedScene, list_scene_files, make_casting_sample
from helios.methods.lume.training.rendering import LayoutRenderer, sample_cameras
from helios.models.ops import decode_srgb
from helios.scenes.lights import PointLight
from helios.scenes.mitsuba_objects import make_emitters
from helios.scenes.scene import Camera, make_look_at_pose

GRAY = Material(np.full((2, 2, 3), 0.4, np.float32), tile_size=1)


def test_radiance_of_a_diffuse_floor_is_its_albedo_times_the_lighting_map():
    layout = Layout(outdoor=True)
    layout.add_solid((0, 0, -1), (40, 40, 1), GRAY)
    renderer = LayoutRenderer(layout, sample_cameras(np.random.default_rng(0), False, 48, 32), 4)
    light = PointLight(position=(1, 0, 4), power=100)
    maps = renderer.render_lighting_maps(light)
    near = (renderer.depth > 0) & (renderer.depth < 4)
    ratio = renderer.render_radiance(make_emitters(light), maps)[near] / maps[near]
    assert np.quantile(ratio, [0.05, 0.95]) == pytest.approx(0.4, rel=0.08)


def test_palette_images_are_lit_from_their_directions():
    layout = Layout(outdoor=True)
    layout.add_solid((0, 4, -1), (2, 2, 2), GRAY, [(0, 0), (0.7, 0.15), (1, 0.5), (0.7, 0.85), (0, 1)], 12)
    camera = Camera([[48, 0, 15.5], [0, 48, 15.5], [0, 0, 1]], make_look_at_pose((0, 0, 0), (0, 1, 0)), 32, 32)
    images = LayoutRenderer(layout, [camera], 4).render_palette(0).mean(3)
    centroids = np.einsum("dhw,chw->dc", images, np.indices((32, 32)) - 15.5) / images.sum((1, 2))[:, None]
    (_, left), (_, middle), (_, right), (top, _) = centroids
    assert left < -2 and abs(middle) < 0.5 and right > 2 and top < -2


@pytest.mark.parametrize("sample_layout", [sample_room, sample_street])
def test_no_solid_contains_a_camera(sample_layout):
    for seed in range(10):
        layout = sample_layout(rng := np.random.default_rng(seed))
        positions = np.array([camera.position for camera in sample_cameras(rng, layout.outdoor, 48, 32)])
        for triangles, *_ in layout.solids:
            assert not ((triangles.min((0, 1)) < positions) & (positions < triangles.max((0, 1)))).all(1).any()


def test_render_keeps_existing_scenes_and_refuses_another_size(rendered_scenes):
    before = read_file_tree(rendered_scenes)
    assert len(set(before.values())) == 3
    assert invoke_cli(app, "render", rendered_scenes, "--count", 2, "--size", 48, 32, "--samples", 1).exit_code == 0
    assert "rendered at 48×32" in assert_single_line_error(invoke_cli(app, "render", rendered_scenes))
    assert "multiple of 16" in assert_single_line_error(invoke_cli(app, "render", rendered_scenes, "--size", 50, 32))
    assert read_file_tree(rendered_scenes) == before


def test_mixed_target_has_the_same_light_weights_as_its_map(rendered_scenes):
    scene = RenderedScene.load(list_scene_files(rendered_scenes, "train")[0])
    scene.albedo.copy_(0.3 * (scene.depth[:, None] > 0))
    scene.radiance.copy_(0.3 * scene.lighting_maps)
    for seed in range(10):
        sample = make_casting_sample(scene, np.random.default_rng(seed), augment=False)
        torch.testing.assert_close(decode_srgb(sample.target), (0.3 * sample.lighting_map).clamp(max=1))


def test_mirroring_exchanges_the_left_and_right_palette_images(rendered_scenes):
    scene = RenderedScene.load(list_scene_files(rendered_scenes, "train")[0])
    scene.palette.zero_()[0, ..., :24] = scene.palette[2, ..., 24:] = 0.5
    for seed in range(10):
        left, _, right, _ = make_casting_sample(scene, np.random.default_rng(seed), augment=True).palette[0]
        assert left[..., :24].all() and right[..., 24:].all()


def write_flash_scene(directory, level=2):
    """Write 25 gray photos, each with ten times its flash's index as its value."""
    directory.mkdir(exist_ok=True)
    for index in range(25):
        Image.new("RGB", (30, 20), (10 * index,) * 3).save(directory / f"dir_{index}_mip{level}.jpg")


@pytest.mark.parametrize(("direction", "flash_index"), [("left", 23), ("middle", 10), ("right", 18), ("top", 14)])
def test_flash_batches_pair_a_direction_with_each_other_flash(tmp_path, direction, flash_index):
    for name, level in (("14n_office1", 2), ("14n_office1", 5), ("everett_lobby1", 2)):
        write_flash_scene(tmp_path / name, level)
    paths, held_out = list_scenes(tmp_path, "palette", (16, 16))
    assert (paths, held_out) == (
        [tmp_path / "14n_office1/dir_0_mip2.jpg"],
        [tmp_path / "everett_lobby1/dir_0_mip2.jpg"],
    )
    batch = BatchDataset(paths, select_sample_loader(paths[0], direction, (16, 16)), 200, [0])[0]
    assert batch.palette.shape == (200, 1, 3, 16, 16)
    source, target = (set((25.5 * x).round().unique().tolist()) for x in batch)
    assert (source, target) == (set(range(25)) - {flash_index}, {flash_index})


def test_flash_scene_with_a_missing_photo_is_named(tmp_path):
    write_flash_scene(tmp_path / "office")
    (tmp_path / "office/dir_7_mip2.jpg").unlink()
    with pytest.raises(HeliosError, match=r"office lacks dir_7_mip2\.jpg"):
        list_scenes(tmp_path, "palette", (16, 16))


def test_real_flash_scene_loads(real_data):
    (path,) = list_flash_scenes(real_data / "multi-illumination", "val")
    sample = load_flash_sample(path, np.random.default_rng(0), list(PALETTE_DIRECTIONS), (96, 64))
    assert sample.palette.shape == (4, 3, 64, 96)
    assert (sample.palette - sample.source).abs().mean((1, 2, 3)).min() > 0.01
