import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conftest import assert_single_line_error, invoke_cli, make_street_image

from helios import Relighter
from helios.cli.train import app
from helios.methods.objects.config import NetworkConfig
from helios.methods.objects.crops import NOISE_SIZE, VEHICLE, Crops, extract_crops
from helios.methods.objects.lamp_states import label_lamp_states
from helios.methods.objects.network import ObjectNetwork
from helios.methods.objects.training import adversarial
from helios.methods.objects.training.dataset import MAX_SHIFT, CropDataset
from helios.methods.objects.training.detection import DetectionDataset
from helios.methods.objects.training.frames import LabeledFrame
from helios.training import resuming

TINY = {
    "objects": "objects={steps: 4, batch_size: 4, discriminator_width: 4, model: {width: 4}}",
    "detector": "detector={steps: 4, batch_size: 2, pretrained: false, model: {backbone: test_efficientnet, width: 4}}",
}


def make_crops(levels):
    images = [np.full((216, 384, 3), level, np.uint8) for level in levels]
    boxes = np.float32([[100, 80, 140, 110]])
    return Crops(*extract_crops(images, boxes, np.array([VEHICLE]), np.array([0]), MAX_SHIFT))


def make_loss_and_dataset():
    torch.manual_seed(0)
    loss = adversarial.ObjectLoss(ObjectNetwork(NetworkConfig(width=4)), 4)
    return loss, CropDataset(make_crops([60, 150]), make_crops([25]), 4, [0])


def test_one_backward_pass_gives_the_generator_the_non_saturating_gradient(monkeypatch):
    monkeypatch.setattr(adversarial, "WEIGHTS", dict.fromkeys(adversarial.WEIGHTS, 0) | {"discriminator": 1})
    loss, dataset = make_loss_and_dataset()
    batch, network = dataset[1], loss.network
    torch.manual_seed(1)
    (actual,) = torch.autograd.grad(loss(batch)[0], network.templates)
    torch.manual_seed(1)
    noise, day = torch.randn(4, NOISE_SIZE), batch.day
    day = day._replace(condition=network.complete_condition(day.pixels, day.sizes, day.condition, noise))
    _, fake = adversarial.render_crops(network.predict_light(day.pixels, day.sizes, day.condition, noise), day)
    (expected,) = torch.autograd.grad(F.softplus(-loss.discriminate(fake, day)).mean(), network.templates)
    assert expected.abs().max() > 0 and torch.allclose(actual, expected, rtol=1e-3, atol=1e-4 * expected.abs().max())


def test_network_learns_the_brightness_of_real_nights():
    loss, dataset = make_loss_and_dataset()
    optimizer, day = torch.optim.Adam(loss.parameters(), 5e-3, (0.0, 0.99)), dataset[0].day
    for index in range(50):
        optimizer.zero_grad()
        loss(dataset[index])[0].backward()
        optimizer.step()
    light = loss.network(day.pixels, day.sizes, day.condition, torch.zeros(4, NOISE_SIZE))
    assert 255 * adversarial.render_crops(light, day)[1][..., 8:24, 8:24].median() < 45  # from 60, toward 25


def test_real_nights_are_labeled_by_their_own_lamps_alone():
    night, others = torch.full((4, 3, 32, 32), 0.1), torch.zeros(4, 1, 32, 32)
    night[[1, 3], 0, 15:17, 8:10] = 0.9
    night[2, :, 16:20, 8:12] = 1
    others[3, :, :, :16] = 1
    assert label_lamp_states(night, others)[:, :2].tolist() == [[0, 0], [1, 0], [1, 1], [0, 0]]


def test_detector_batches_keep_boxes_on_their_objects(tmp_path):
    image, box = make_street_image(0, size=(640, 360))
    image.paste((0, 0, 0), (0, 0, 640, 360))
    image.paste((200, 200, 200), box)
    image.save(tmp_path / "a.png")
    batch = DetectionDataset([LabeledFrame(tmp_path / "a.png", np.array([0]), np.float32([box]))], 16, 1.5, [0])[0]
    pairs = [(pixels, boxes[0]) for pixels, boxes in zip(batch.images, batch.boxes, strict=True) if len(boxes)]
    assert len(pairs) > 8
    for pixels, corners in pairs:
        rows, columns = (pixels[1] > pixels[1].max() / 2).numpy().nonzero()
        assert corners.tolist() == pytest.approx([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=1)


@pytest.mark.parametrize("stage", TINY)
def test_interrupted_stage_resumes_to_the_same_weights_and_relights(
    stage, manifest, model_directory, tmp_path, monkeypatch
):
    def run_stage(name):
        options = "--set", TINY[stage], "--set", "save_every=2", "--scene-model", model_directory
        return invoke_cli(app, "--stage", stage, "--data", manifest, "--out", tmp_path / name, *options)

    def write_and_interrupt(*arguments):
        write_tensors(*arguments)
        raise KeyboardInterrupt

    write_tensors = resuming.write_tensors
    assert run_stage("whole").exit_code == 0
    with monkeypatch.context() as patch:
        patch.setattr(resuming, "write_tensors", write_and_interrupt)
        assert run_stage("resumed").exit_code != 0
    assert "resuming" in run_stage("resumed").stdout and "already finished" in run_stage("resumed").stdout
    relighters = [Relighter(model_directory, "cpu", tmp_path / name) for name in ("whole", "resumed")]
    whole, resumed = (x.object_stage.steps.directories[stage] / "model.safetensors" for x in relighters)
    assert whole.parent.parent.name == "whole" and whole.read_bytes() == resumed.read_bytes()
    image, box = make_street_image(0)
    assert relighters[0](image, -20, boxes=[("car", *box)], detect=True) != relighters[0](image, -20, detect=False)


def test_manifest_without_usable_boxes_is_refused(manifest, model_directory, tmp_path):
    options = "--set", "class_map={car: none}", "--scene-model", model_directory
    result = invoke_cli(app, "--stage", "objects", "--data", manifest, "--out", tmp_path / "run", *options)
    assert "has a labeled vehicle" in assert_single_line_error(result) and not (tmp_path / "run").exists()
