from itertools import count

import pytest
import torch
from conftest import make_tiny_model

from helios.data.manifest import read_manifest
from helios.methods.helios.lighting import extract_condition
from helios.methods.helios.model import HeliosModel
from helios.methods.helios.training import losses, objective
from helios.methods.helios.training.config import DataConfig, TrainPhaseConfig, load_config
from helios.methods.helios.training.dataset import PairedBatchDataset
from helios.methods.helios.training.discriminator import Discriminator
from helios.methods.helios.training.objective import HeliosLoss
from helios.methods.helios.training.samples import scan_dataset
from helios.methods.helios.training.teacher import ClassicalTeacher
from helios.models.ops import downsample_2x, normalize_image

SIZE = (64, 32)
PAPER = TrainPhaseConfig(steps=1, parts=["controlnet"], losses={"reconstruction": 1, "cycle": 1})


@pytest.fixture(scope="module")
def samples(manifest):
    return scan_dataset(read_manifest(manifest), SIZE, DataConfig()).samples


@pytest.fixture
def batch(samples):
    batch = PairedBatchDataset(samples, load_config("smoke", ["data.twilight=0"]), PAPER, seed=[0])[0]
    return batch._replace(albedo=ClassicalTeacher()([], batch.image, (32, 16)))


@pytest.fixture
def discriminator():
    return Discriminator(load_config("smoke", ["observer=test_vit"]))


def fix_timestep(monkeypatch, t):
    monkeypatch.setattr(objective, "sample_timesteps", lambda counts, batch: torch.full((len(batch),), t))


def compute_loss(model, discriminator, phase, batch):
    torch.manual_seed(0)
    return HeliosLoss(model, discriminator, phase, model.autoencoder)(batch)


def intercept_translation(monkeypatch, model, function):
    """Pass the second output of `model.denoise`, which is the translation, through `function`."""
    call_indices = count()

    def denoise(*arguments):
        output = HeliosModel.denoise(model, *arguments)
        return function(output) if next(call_indices) == 1 else output

    monkeypatch.setattr(model, "denoise", denoise)


def test_loss_without_auxiliary_terms_equals_equation_8(batch, discriminator, monkeypatch):
    model, t = make_tiny_model(), torch.full((4,), 499)
    fix_timestep(monkeypatch, 499)
    total, terms = compute_loss(model, discriminator, PAPER, batch)

    def F(z, condition):
        return model.denoiser(model.scheduler.add_noise(z, t), t, condition, batch.albedo)

    torch.manual_seed(0)
    x = model.autoencoder.encode(downsample_2x(normalize_image(batch.image)))
    own = extract_condition(batch.altitude, normalize_image(batch.image))
    expected = (x - F(x, own)).square().mean() + (x - F(F(x, own[[1, 0, 3, 2]]), own)).square().mean()
    assert list(terms) == ["reconstruction", "cycle"]
    torch.testing.assert_close(total, expected)


@pytest.mark.parametrize("t", [49, 499, 749, 999])
def test_cycle_loss_depends_on_translation_only_below_terminal_timestep(batch, discriminator, monkeypatch, t):
    fix_timestep(monkeypatch, t)
    model = make_tiny_model()

    def compute_terms(shift):
        intercept_translation(monkeypatch, model, lambda translated: translated + shift)
        terms = compute_loss(model, discriminator, PAPER, batch)[1]
        return terms["cycle"].item(), terms["reconstruction"].item()

    (unshifted, reconstruction), (shifted, _) = compute_terms(0), compute_terms(1)
    assert (unshifted == shifted) == (unshifted == reconstruction) == (t == 999)


def test_cycle_loss_has_no_gradient_through_first_pass(batch, discriminator, monkeypatch):
    fix_timestep(monkeypatch, 249)
    model, translations = make_tiny_model(), []
    intercept_translation(monkeypatch, model, lambda translated: translations.append(translated) or translated)
    loss, _ = compute_loss(model, discriminator, PAPER, batch)
    assert torch.autograd.grad(loss, translations, allow_unused=True) == (None,)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        *((term, {"estimator", "denoiser", "decoder"}) for term in ("critic", "observer", "objects", "layout")),
        ("critic_error", {"pixel", "resnet"}),
        ("observer_error", {"vit"}),
        ("objects_error", {"objectness"}),
        ("invariance", {"estimator"}),
    ],
)
def test_loss_term_trains_only_its_own_networks(batch, discriminator, monkeypatch, term, expected):
    model, summands = make_tiny_model(), []
    monkeypatch.setattr(objective, "sum_terms", summands.extend)  # the returned terms are detached
    phase = load_config("smoke", ["observer=test_vit", "albedo.distil.additions={observer: 1, objects: 1, layout: 1}"])
    _, terms = compute_loss(model, discriminator, phase.albedo["distil"], batch)
    dict(zip(terms, summands, strict=True))[term].backward()
    parts = (
        dict(model.named_children())
        | dict(discriminator.heads)
        | {"last_stage": discriminator.last_stage, "vit_backbone": discriminator.vit}
    )
    assert {name for name, part in parts.items() if any(p.grad is not None for p in part.parameters())} == expected


def test_albedo_loss_ignores_night_labels(batch, discriminator):
    model = make_tiny_model()

    def compute_albedo_loss(changed):
        phase = TrainPhaseConfig(steps=1, parts=["estimator"], losses={"albedo": 1})
        return compute_loss(
            model, discriminator, phase, batch._replace(albedo=batch.albedo * (1 - changed.view(-1, 1, 1, 1)))
        )[0]

    assert (
        compute_albedo_loss(1 - batch.daylight)
        == compute_albedo_loss(torch.zeros(4))
        != compute_albedo_loss(batch.daylight)
    )


def test_dataset_balances_day_and_night_in_imbalanced_data(samples):
    imbalanced = PairedBatchDataset(
        samples + 50 * [s for s in samples if s.daylight], load_config("smoke", ["data.twilight=0.3"]), PAPER, seed=[0]
    )
    batches = [imbalanced[step] for step in range(20)]
    assert all(((b.altitude < 0) != (b.target_condition[:, 0] < 0)).all() for b in batches)
    assert 4 < sum(((b.altitude > -10) & (b.altitude < 4)).sum() for b in batches) < 24


def test_most_frames_bounds_each_side_of_the_horizon(manifest):
    samples = scan_dataset(read_manifest(manifest), SIZE, DataConfig(most_frames=2)).samples
    assert sorted(sample.altitude < 0 for sample in samples) == [False, False, True, True]


def test_content_losses_allow_lighting_change_but_not_scene_change():
    torch.manual_seed(0)
    source, other, boxes = torch.rand(2, 3, 32, 64), torch.rand(2, 3, 32, 64), torch.ones(2, 1, 32, 64)
    for loss in (losses.compute_structure_loss, losses.compute_color_loss, losses.compute_feature_loss):
        assert loss(0.7 * source - 0.5, source, boxes) < 0.1 < 0.7 < loss(other, source, boxes)


@pytest.mark.parametrize("term", [losses.compute_sky_loss, losses.compute_spot_loss])
def test_sky_losses_penalize_lamps_only_in_open_sky(term):
    source, boxes = torch.full((1, 3, 32, 64), 0.8), torch.zeros(1, 1, 32, 64)
    source[..., :20] = 0  # a building

    def compute_cost(column):
        relit = torch.full_like(source, -0.6)
        relit[..., 4:7, column : column + 3] = 1
        return term(relit, losses.make_sky_mask(source, boxes))

    assert compute_cost(10) == 0 < compute_cost(40)


def test_highlight_loss_penalizes_broad_patches_but_not_lamps_or_boxes():
    outside = torch.ones(1, 1, 32, 64)
    outside[..., 40:] = 0

    def compute_cost(column, side):
        relit = torch.full((1, 3, 32, 64), -0.6)
        relit[..., 4 : 4 + side, column : column + side] = 1
        return losses.compute_highlight_loss(relit, outside)

    assert compute_cost(10, 3) == compute_cost(44, 10) == 0 < compute_cost(10, 10)


def test_classical_teacher_removes_exposure_and_keeps_reflectance():
    image = torch.full((1, 3, 72, 128), 0.4)
    image[..., 62:66] = 0.8
    bright, dim = ClassicalTeacher()([], torch.cat([image, 0.6 * image]), (128, 72)).split(1)
    assert (bright - dim).abs().max() < 0.02 and bright[0, 0, 36, 64] > bright[0, 0, 36, 10] + 0.15


def test_signal_loss_preserves_color_and_brightness_only_inside_boxes():
    source, boxes = torch.zeros(1, 3, 32, 64), torch.zeros(1, 1, 32, 64)
    source[:, 0, 4:10, 4:10] = source[:, 0, 20:26, 40:46] = 0.9
    boxes[..., 2:12, 2:12] = 1
    dark = 0.3 * source - 0.5
    lit = torch.where(boxes > 0, source, dark)
    assert losses.compute_signal_loss(lit, source, boxes) == 0
    assert min(losses.compute_signal_loss(wrong, source, boxes) for wrong in (dark, lit.roll(1, 1))) > 0.5


@pytest.mark.parametrize(("sources", "sides"), [("day", {True}), ("either", {True, False})])
def test_single_frame_batch_takes_target_from_omitted_frame(samples, sources, sides):
    batches = PairedBatchDataset(
        samples, load_config("smoke"), PAPER.model_copy(update={"pairs": 1, "sources": sources}), [0]
    )
    drawn = [batches[index] for index in range(12)]
    assert {bool(batch.altitude > 0) for batch in drawn} == sides
    assert all(len(batch.image) == 1 and batch.altitude * batch.target_condition[0, 0] < 0 for batch in drawn)
