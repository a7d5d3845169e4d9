"""The LoRAs, on a tiny random Flux.2 Klein and on the full-size one without weights."""

import json

import numpy as np
import pytest
import torch
from conftest import assert_single_line_error, invoke_cli, make_street_image
from diffusers import Flux2KleinPipeline, Flux2Transformer2DModel
from safetensors.torch import load_file, save_file
from tiny_flux import save_flux_klein

from helios import HeliosError
from helios.cli.train import app
from helios.media.tensors import from_pil
from helios.methods.lume import flux, load_caster
from helios.methods.lume.config import LORA_PATHS, FluxConfig
from helios.methods.lume.training.config import LumeTrainingConfig
from helios.methods.lume.training.flux_objective import FluxObjective
from helios.methods.lume.training.rendered_scenes import CastingSample
from helios.training.config import resolve_config_values

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return str(save_flux_klein(tmp_path_factory.mktemp("klein")))


@pytest.fixture
def model(base):
    return flux.FluxModel(FluxConfig(base=base, palette_steps=3, casting_steps=2), CPU, torch.float32)


def add_random_adapter(model, name):
    model.transformer.add_adapter(flux.make_lora_config(2), name)
    for key, parameter in model.transformer.named_parameters():
        if f"lora_B.{name}" in key:
            parameter.detach().normal_(0, 0.3)


@torch.no_grad()
def test_palette_sampling_matches_the_diffusers_pipeline(model, base, tmp_path):
    add_random_adapter(model, "left")
    model.save_adapter("left", tmp_path)
    pipeline, image = Flux2KleinPipeline.from_pretrained(base), make_street_image(0, size=(96, 64))[0]
    pipeline.transformer.load_lora_adapter(load_file(tmp_path / LORA_PATHS["left"]), prefix=None)
    options = {"num_inference_steps": 3, "guidance_scale": 1, "output_type": "pt"}
    expected = pipeline(image, "light from the left", generator=torch.Generator().manual_seed(1000), **options).images
    actual = model.sample_palette_images("left", model.encode_images(from_pil(image)[None, None] / 255))
    torch.testing.assert_close(actual[0], expected, atol=1e-4, rtol=0)


@torch.no_grad()
def test_casting_fills_the_13_slots_in_the_authors_order(model):
    for name in LORA_PATHS:
        add_random_adapter(model, name)
    source, lighting_map, calls = torch.rand(4, 3, 32, 48), torch.rand(4, 3, 32, 48), []
    model.transformer.register_forward_pre_hook(lambda _, args, kwargs: calls.append(kwargs), with_kwargs=True)
    model(source, lighting_map, seed=0)
    assert len(calls) == 4 * (4 * 3 + 2)
    first_step = calls[-8:-4]
    slots = torch.stack([call["hidden_states"].mT.unflatten(2, (13, 2, 3)).movedim(2, 0) for call in first_step])
    sources = model.encode_images(source[:, None])
    palette = [model.sample_palette_images(name, sources)[2] for name in ("left", "middle", "right", "top")]
    expected = [model.encode_images(flux.encode_srgb(lighting_map[2:3])), sources[2], *slots[[0, 1, 3], 0]]
    expected += [*sources[[0, 1, 3]], *map(model.encode_images, palette)]
    torch.testing.assert_close(slots[2, 1:], torch.stack(expected))
    expected_ids = [[10 * slot, row, column, 0] for slot in range(13) for row in range(2) for column in range(3)]
    assert first_step[2]["img_ids"].tolist() == expected_ids


def test_joint_sampling_with_the_true_velocity_recovers_every_view():
    targets, noise = torch.randn(2, 5, 1, 4, 32, 48)
    result = flux.sample_jointly(lambda latents, index, time: (latents - targets)[index] / time, noise, 30)
    torch.testing.assert_close(result, targets)


@pytest.mark.parametrize("view_count", [4, 5, 25])
def test_each_view_has_three_distinct_partners(view_count):
    for index, group in enumerate(flux.select_partners(view_count, seed=view_count)):
        assert group[0] == index
        assert len(set(group) & set(range(view_count))) == 4


def test_casting_loss_is_zero_for_the_true_velocity_of_the_active_view(model, monkeypatch):
    objective, images = FluxObjective(model, "casting", 2, None), torch.rand(3, 2, 4, 3, 32, 48)
    batch = CastingSample(images[0], images[1], torch.rand(2, 4, 4, 3, 32, 48), images[2])
    assert objective(batch)[0] > 0.5
    target = model.encode_images(batch.target[:, 0])
    monkeypatch.setattr(model, "predict_velocity", lambda _, slots, time: (slots[0] - target) / time.view(-1, 1, 1, 1))
    assert objective(batch)[0] < 1e-6


@pytest.mark.parametrize("prefix", ["diffusion_model.", "model.diffusion_model.", "base_model.model.", ""])
@torch.no_grad()
def test_lora_with_fused_qkv_keys_adds_its_product_to_the_layers(model, tmp_path, prefix):
    shapes = {"double_blocks.0.img_attn.qkv": (96, 32), "single_blocks.0.linear2": (32, 128)}
    factors = {name: (torch.randn(2, inputs), torch.randn(outputs, 2)) for name, (outputs, inputs) in shapes.items()}
    (path := tmp_path / LORA_PATHS["casting"]).parent.mkdir()
    save_file({f"{prefix}{k}.lora_{x}.weight": v for k in factors for x, v in zip("AB", factors[k], strict=True)}, path)
    model.load_adapter("casting", tmp_path)
    qkv, output = (b @ a for a, b in factors.values())
    layers = {"transformer_blocks.0.attn.to_k": qkv[32:64], "single_transformer_blocks.0.attn.to_out": output}
    for name, expected in layers.items():
        torch.testing.assert_close(model.transformer.get_submodule(name).get_delta_weight("casting"), expected)


@pytest.mark.parametrize(
    ("key", "layer_name"),
    [
        ("diffusion_model.final_layer.adaLN_modulation.1", "norm_out.linear"),
        ("diffusion_model.img_in", "x_embedder"),
        ("norm_out.linear", "norm_out.linear"),
        ("transformer.context_embedder", "context_embedder"),
    ],
)
@torch.no_grad()
def test_lora_outside_the_blocks_is_neither_swapped_nor_scaled_by_alpha(model, tmp_path, key, layer_name):
    outputs, inputs = model.transformer.get_submodule(layer_name).weight.shape
    down, up = torch.randn(2, inputs), torch.randn(outputs, 2)
    (path := tmp_path / LORA_PATHS["casting"]).parent.mkdir()
    save_file({f"{key}.lora_A.weight": down, f"{key}.lora_B.weight": up, f"{key}.alpha": torch.tensor(16.0)}, path)
    model.load_adapter("casting", tmp_path)
    torch.testing.assert_close(model.transformer.get_submodule(layer_name).get_delta_weight("casting"), up @ down)


@pytest.mark.parametrize(("layer", "width"), [("double_blocks.7.img_attn.proj", 32), ("single_blocks.0.linear2", 9)])
def test_lora_of_another_base_is_refused(model, tmp_path, layer, width):
    (path := tmp_path / LORA_PATHS["casting"]).parent.mkdir()
    save_file({f"{layer}.lora_A.weight": torch.ones(2, width), f"{layer}.lora_B.weight": torch.ones(32, 2)}, path)
    with pytest.raises(HeliosError, match=r"^.*adapter_model.*$"):
        model.load_adapter("casting", tmp_path)


def test_paper_preset_has_the_shapes_of_klein_9b():
    config = LumeTrainingConfig.parse(resolve_config_values("lume-paper", ["model.base=a/b"]), "preset")
    stages = [(x.rank, x.batch_size * x.accumulate, x.learning_rate) for x in (config.palette, config.casting)]
    assert stages == [(32, 8, 1e-4), (128, 32, 1e-4)]
    sizes = {"num_layers": 8, "num_single_layers": 24, "num_attention_heads": 32, "joint_attention_dim": 12288}
    with torch.device("meta"):
        transformer = Flux2Transformer2DModel(guidance_embeds=False, **sizes)
        assert round(transformer.num_parameters() / 1e7) == 908
        transformer.add_adapter(flux.make_lora_config(config.casting.rank))
        assert round(transformer.num_parameters(only_trainable=True) / 1e6) == 348
        latent = torch.empty(1, 128, config.model.size[1] // 16, config.model.size[0] // 16)
        velocity = flux.predict_velocity(transformer, [latent] * 13, torch.empty(1), torch.empty(1, 512, 12288))
    assert velocity.shape == (1, 128, 32, 48)


@pytest.mark.slow
def test_both_stages_train_loras_that_relight_four_views(base, rendered_scenes, tmp_path):
    def train_stage(stage, base=base):
        values = [f"model={{base: {base}, size: [48, 32], palette_steps: 2, casting_steps: 2}}", "workers=0"]
        values += [f"{name}={{steps: 2, rank: 2, accumulate: 2}}" for name in ("palette", "casting")]
        options = ["--data", rendered_scenes, "--out", tmp_path, "--config", "lume-paper"]
        return invoke_cli(app, "--stage", stage, *options, *(f"--set={value}" for value in values))

    assert "cannot load Flux.2 Klein" in assert_single_line_error(train_stage("palette", rendered_scenes))
    assert train_stage("palette").exit_code == 0
    with pytest.raises(HeliosError, match="lacks stage2/adapter_model"):
        load_caster(tmp_path)
    palette_files = {path: path.read_bytes() for path in (tmp_path / "stage1").iterdir()}
    assert len(set(palette_files.values())) == 4
    assert train_stage("casting").exit_code == 0
    assert all(path.read_bytes() == content for path, content in palette_files.items())
    for path in LORA_PATHS.values():
        assert all(tensor.any() for key, tensor in load_file(tmp_path / path).items() if "single" in key)

    caster, views = load_caster(tmp_path, "cpu"), [np.array(make_street_image(i, size=(75, 50))[0]) for i in range(5)]
    maps = [np.full((10, 15, 3), 0.5, np.float32)] * 5
    results = caster(views, maps, 1)
    assert [(x.shape, x.dtype) for x in results] == [((50, 75, 3), np.uint8)] * 5
    assert np.array_equal(results, caster(views, maps, 1))
    assert not np.array_equal(results, caster(views, maps, 2))
    with pytest.raises(HeliosError, match="needs 4 or more views, got 3"):
        caster(views[:3], maps[:3])

    config_path = tmp_path / "config.json"
    assert json.loads(config_path.read_text())["model"]["base"] == base
    config_path.unlink()  # the authors' release has none
    assert load_caster(tmp_path, "cpu", base).size == (768, 512)
