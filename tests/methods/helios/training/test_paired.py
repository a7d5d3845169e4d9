import json
import shutil

import pytest
import torch
from conftest import make_street_image
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils._python_dispatch import TorchDispatchMode

from helios import HeliosError, Relighter
from helios.data.manifest import read_manifest
from helios.methods.helios.detail import BlendDecoder, GainDecoder
from helios.methods.helios.lighting import TABLE_ALTITUDES, tabulate_knots
from helios.methods.helios.model import HeliosModel, load_model
from helios.methods.helios.training import losses, synthesis
from helios.methods.helios.training.config import PairFractions, load_config
from helios.methods.helios.training.discriminator import Discriminator
from helios.methods.helios.training.initialization import extend_state_dict
from helios.methods.helios.training.paired_objective import PairedLoss
from helios.methods.helios.training.pairs import FirstPass, build_pairs, draw_frame_indices
from helios.methods.helios.training.resident_dataset import ResidentDataset, load_resident_frames
from helios.methods.helios.training.samples import scan_dataset
from helios.methods.helios.training.stage import train_stage
from helios.models.checkpoint import read_tensors
from helios.models.ops import downsample_2x, normalize_image
from helios.training.config import read_config_values
from helios.training.optimizer import TrainingOptimizer

CPU = torch.device("cpu")
TINY = [
    *(f"model.{key}={json.dumps(value)}" for key, value in read_config_values("smoke")["model"].items()),
    *("pretrained=false", "precision=fp32", "compile=false", "save_every=2", "shown=1", "data.resident_size=[96, 54]"),
    *("critic_trunk=test_resnet", "observer=test_vit", "critic_width=16"),
]


def shorten_phases(preset, *phase_overrides):
    """Return overrides that shrink `preset`, and keep only its first phase of gradient steps, for three steps."""
    first, *others, _ = read_config_values(preset)["albedo"]
    overrides = [f"albedo.{first}.{override}" for override in ("steps=3", "pairs=2", *phase_overrides)]
    return [*TINY, *overrides, *(f"albedo.{name}=false" for name in others)]


CONFIG = load_config("base", shorten_phases("base"))
PHASE = next(iter(CONFIG.albedo.values()))


@pytest.fixture(scope="module")
def frames(manifest):
    return load_resident_frames(scan_dataset(read_manifest(manifest), (64, 32), CONFIG.data).samples, (96, 54))


@pytest.fixture
def loss_module():
    torch.manual_seed(0)
    return PairedLoss(HeliosModel(CONFIG.model), Discriminator(CONFIG), None, PHASE)


@pytest.fixture(scope="module")
def base_run(manifest, tmp_path_factory):
    run = tmp_path_factory.mktemp("base")
    train_stage("albedo", manifest, run, "base", shorten_phases("base"))
    return run


def test_resident_batches_put_day_before_night_and_twilight_last_in_its_half(frames):
    torch.manual_seed(0)
    dataset = ResidentDataset(frames, (64, 32), 3, 0.2, CPU)
    altitudes = torch.stack([dataset[index].altitude for index in range(30)])
    is_twilight = (altitudes >= -10) & (altitudes < 4)
    assert (altitudes[:, :3] >= 0).all() and (altitudes[:, 3:] < 0).all()
    assert not is_twilight[:, [0, 1, 3, 4]].any() and 10 <= is_twilight.sum() <= 26


def test_resident_augmentation_moves_the_box_masks_with_the_image(frames):
    marked = frames._replace(pixels=frames.pixels[:, 3:4].expand(-1, 7, -1, -1))
    batch = ResidentDataset(marked, (64, 32), 4, 0, CPU)[0]
    assert batch.box_masks.mean() > 0.03 and (batch.image - batch.box_masks[:, :3]).abs().mean() < 0.01


def test_paired_step_reads_no_value_back_to_the_host(frames, loss_module):
    operators = set()

    class RecordOperators(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            operators.add(function.overloadpacket.__name__)
            return function(*args, **kwargs or {})

    batch = ResidentDataset(frames, (64, 32), 2, 0, CPU)[0]
    with RecordOperators():
        loss_module(batch)[0].backward()
    assert "convolution_backward" in operators and not operators & {"_local_scalar_dense", "nonzero", "masked_select"}


def test_paired_terms_are_all_reported_and_finite(frames, loss_module):
    _, terms = loss_module(ResidentDataset(frames, (64, 32), 2, 0, CPU)[0])
    expected = {name for name, weight in PHASE.losses if weight} - {"perceptual"}
    assert set(terms) == expected | {"critic_error", "observer_error", "objects_error"}
    assert torch.stack(list(terms.values())).isfinite().all()


@pytest.mark.parametrize("regularized", [("observer",), ("layout",), ("observer", "layout")])
def test_regularized_terms_change_the_gradient_but_not_the_loss(frames, loss_module, regularized):
    batch, results = ResidentDataset(frames, (64, 32), 2, 0, CPU)[0], []
    model, discriminator = loss_module.model, loss_module.discriminator.eval()  # fixes the spectral norms
    for terms in ((), regularized):
        torch.manual_seed(0)
        phase = PHASE.model_copy(update={"regularized": terms, "ramp_steps": 0})
        loss, _ = PairedLoss(model, discriminator, None, phase)(batch)
        results.append((loss, *torch.autograd.grad(loss, model.denoiser.unet.conv_out.weight)))
    (exact_loss, exact_gradient), (loss, gradient) = results
    assert loss == exact_loss and not torch.equal(gradient, exact_gradient)


def test_cycle_cases_return_a_translation_to_its_source():
    image, relit = torch.full((4, 3, 32, 64), 0.6), torch.full((4, 3, 32, 64), 0.1)
    own, target = torch.ones(4, 10), torch.zeros(4, 10)
    first, indices = (
        FirstPass(image, relit, torch.zeros(4, 4, 32, 64), own, target),
        draw_frame_indices(PairFractions(), 2, CPU),
    )
    cases = build_pairs(first, indices, torch.ones(181, 11))
    cycle, equivariance = cases["cycle"], cases["equivariance"]
    assert (cycle.image - 0.1).abs().max() < 0.05 and (cycle.expected == 0.6).all() and (cycle.condition == 1).all()
    assert (equivariance.condition == 0).all() and (equivariance.expected.median() - 0.1).abs() < 1e-5


@pytest.mark.parametrize(("pair_count", "expected_count"), [(2, 1), (5, 2), (8, 3)])
def test_second_pass_has_a_constant_size_and_a_quarter_of_night_frames(pair_count, expected_count):
    torch.manual_seed(0)
    indices = torch.stack([draw_frame_indices(PairFractions(), pair_count, CPU)["superposition"] for _ in range(300)])
    assert indices.shape == (300, expected_count) and indices.max() < 2 * pair_count
    assert (indices >= pair_count).float().mean() == pytest.approx(0.25, abs=0.06)


@given(st.integers(0, 1000))
def test_superposed_twilight_brightens_from_the_night_to_the_day(seed):
    torch.manual_seed(seed)
    day, night = 0.4 + 0.5 * torch.rand(1, 3, 32, 64), 0.15 * torch.rand(1, 3, 32, 64)
    rows = tabulate_knots(synthesis.TWILIGHT_KNOTS)[TABLE_ALTITUDES.index(-18) : TABLE_ALTITUDES.index(15)]
    sweep = synthesis.superpose_twilight(day.expand(len(rows), -1, -1, -1), night, rows)
    torch.testing.assert_close(sweep[[0, -1]], torch.cat([night, day]), atol=1e-4, rtol=0)
    assert (sweep.mean((1, 2, 3)).diff() > 0).all()


def test_smoothness_loss_penalizes_a_halo_but_not_a_gain_that_changes_at_an_edge():
    source, weights = torch.full((1, 3, 32, 64), 0.8), torch.ones(1, 1, 1, 1)
    source[..., 32:40] = -0.2  # a pole against the sky
    clean = torch.where(source > 0, -0.5, -0.4)
    halo = clean.clone()
    halo[..., 28:32] = halo[..., 40:44] = -0.7
    assert losses.compute_smoothness_loss(clean, source, weights) < 1e-4
    assert losses.compute_smoothness_loss(halo, source, weights) > 0.01


def test_shadow_loss_penalizes_a_surviving_sun_shadow_but_not_lane_markings():
    road, mask = torch.full((1, 3, 224, 384), 0.5), torch.ones(1, 1, 224, 384)
    road[..., 200:204] = 0.9
    shadowed = road.clone()
    shadowed[..., 144:164, 140:190] *= torch.tensor([0.4, 0.45, 0.55]).view(3, 1, 1)
    source = normalize_image(shadowed)
    assert losses.compute_shadow_loss(normalize_image(0.3 * road), source, mask) < 0.005
    assert losses.compute_shadow_loss(normalize_image(0.3 * shadowed), source, mask) > 0.05


def test_paint_loss_penalizes_a_glowing_banner_but_not_a_dim_one_or_a_blue_sky():
    image, mask = torch.full((1, 3, 64, 64), 0.4), torch.ones(1, 1, 64, 64)
    image[..., :16, :] = torch.tensor([0.2, 0.5, 0.95]).view(3, 1, 1)
    image[..., 30:50, 30:40] = torch.tensor([0.9, 0.15, 0.1]).view(3, 1, 1)
    source, dim = normalize_image(image), normalize_image(0.3 * image)
    is_sky = torch.arange(64)[:, None] < 16
    assert losses.compute_paint_loss(source.where(is_sky, dim), source, mask) == 0
    assert losses.compute_paint_loss(dim.where(is_sky, source), source, mask) > 0.2


def test_checkerboard_loss_penalizes_a_periodic_pattern_far_more_than_noise_or_an_edge():
    torch.manual_seed(0)
    image = 0.02 * torch.randn(1, 3, 144, 256) + (torch.arange(256) > 101)
    pattern = 0.02 * (-1) ** (torch.arange(144)[:, None] // 2 + torch.arange(256) // 2)
    assert losses.compute_checkerboard_loss(image + pattern) > 5 * losses.compute_checkerboard_loss(image)


def test_box_loss_counts_a_missed_traffic_light_far_above_its_area():
    box_masks = torch.zeros(1, 4, 144, 256)
    box_masks[:, 0, 80:120, 40:120], box_masks[:, 2, 21:23, 41:43] = 1, 1
    perfect = 20 * torch.nn.functional.max_pool2d(box_masks, 4) - 10
    vehicle, signal = (
        losses.compute_box_loss(perfect.index_fill(1, torch.tensor(channel), -10), box_masks) for channel in (0, 2)
    )
    assert losses.compute_box_loss(perfect, box_masks) < 0.001 and signal / vehicle > 20 * (4 / 3200)


def test_untrained_gain_decoder_turns_a_uniform_dimming_into_a_gain_on_the_source():
    source = normalize_image(0.2 + 0.7 * torch.rand(1, 3, 32, 64, generator=torch.Generator().manual_seed(0)))
    expected = 0.5 * (source + 1) - 1
    torch.testing.assert_close(GainDecoder(8)(downsample_2x(expected), source), expected)


@pytest.mark.parametrize(("change", "expected_decoder"), [(-0.5, "gain"), (0, "gain"), (0.5, "detail")])
def test_blend_decoder_dims_by_a_gain_and_brightens_with_detail(change, expected_decoder):
    torch.manual_seed(0)
    decoder, source = BlendDecoder(8), 0.5 * torch.rand(1, 3, 32, 64)
    inputs = downsample_2x(source) + change, source
    torch.testing.assert_close(decoder(*inputs), decoder.get_submodule(expected_decoder)(*inputs))


def test_paired_run_trains_the_backbone_convolutions_and_relights(base_run):
    torch.manual_seed(CONFIG.seed)
    initial, trained = HeliosModel(CONFIG.model).backbone.state_dict(), load_model(base_run).backbone.state_dict()
    assert all(torch.equal(initial[name], trained[name]) == (initial[name].ndim < 2) for name in initial)
    relighter, image = Relighter(base_run, "cpu"), make_street_image(0)[0]
    assert relighter(image, -5, albedo=relighter.albedo(image)).size == image.size


def test_paired_run_resumes_to_the_same_weights(base_run, manifest, tmp_path, monkeypatch):
    step = TrainingOptimizer.step

    def interrupt_third_step(self):
        if self.step_index == 2:
            raise KeyboardInterrupt
        return step(self)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainingOptimizer, "step", interrupt_third_step)
        train_stage("albedo", manifest, tmp_path, "base", shorten_phases("base"))
    train_stage("albedo", manifest, tmp_path)
    torch.testing.assert_close(
        *(read_tensors(run / "model.safetensors") for run in (tmp_path, base_run)), atol=0, rtol=0
    )


def test_distillation_inherits_the_named_parts_and_logs_validation_scores(base_run, manifest, tmp_path):
    copy = shutil.copytree(manifest.parent, tmp_path / "data") / manifest.name
    copy.write_text(manifest.read_text().replace(",train,", ",val,", 1))
    overrides = shorten_phases("distilled", f"distil_from={base_run}", "parts=[unet]")
    train_stage("albedo", copy, tmp_path / "run", "distilled", [*overrides, "seed=1", "model.size=[48, 32]"])
    student, teacher = load_model(tmp_path / "run"), load_model(base_run)
    torch.testing.assert_close(student.estimator.state_dict(), teacher.estimator.state_dict())
    assert not torch.equal(student.denoiser.unet.conv_in.weight, teacher.denoiser.unet.conv_in.weight)
    (events,) = tmp_path.glob("run/albedo/*/events.*")
    tags = set(EventAccumulator(str(events)).Reload().Tags()["scalars"])
    assert {"loss/distillation", "validation/shift_error", "validation/reconstruction_psnr"} < tags


def test_init_gains_scene_features_and_the_gain_decoder_without_changing_the_denoised_image(tmp_path):
    torch.manual_seed(0)
    smaller = load_config(
        "base",
        [
            *TINY,
            "model={decoder: detail, estimator: {scene_features: 0}}",
            "albedo.start.losses.boxes=0",
            "relight.relight.losses.boxes=0",
        ],
    )
    old, new = HeliosModel(smaller.model), HeliosModel(CONFIG.model)
    new.load_finetuned_state_dict(extend_state_dict(old.state_dict(), new), tmp_path)
    source, condition = torch.rand(1, 3, 32, 64), torch.rand(1, 10)
    torch.testing.assert_close(*(model.sample_image(model.predict_albedo(source), condition) for model in (new, old)))
    with pytest.raises(HeliosError, match="different architecture"):
        old.load_finetuned_state_dict(extend_state_dict(new.state_dict(), old), tmp_path)


def test_paper_objective_trains_a_model_with_scene_features(base_run, manifest, tmp_path):
    overrides = ["pretrained=false", "critic_trunk=test_resnet", "critic_width=16", "shown=0"]
    phases = ["albedo.warm-start.steps=1", "albedo.distil.steps=1", "albedo.refine=false", "albedo.polish=false"]
    train_stage("albedo", manifest, tmp_path, None, [*overrides, *phases, "relight.relight.steps=1"], str(base_run))
    train_stage("relight", manifest, tmp_path)
    assert not torch.equal(load_model(tmp_path).decoder.gain.tail.weight, load_model(base_run).decoder.gain.tail.weight)


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("critic_trunk=null", "critic_trunk"),
        ("model.steps=[4]", "one-step"),
        ("model.estimator.scene_features=0", "boxes"),
    ],
)
def test_paired_config_errors_name_their_cause(override, cause):
    with pytest.raises(HeliosError, match=cause):
        load_config("base", [override])
