"""Each adapter on a real model of its library, with random or planted weights."""

import os
import subprocess
import sys

import numpy as np
import onnx.parser
import pytest
import torch
import torchvision
import transformers
from conftest import EXAMPLE_IMAGE, make_street_image
from PIL import Image

from helios import HeliosError
from helios.evaluation.robustness.loaders import load_predictor, load_processor
from helios.evaluation.robustness.predictors import parse_prediction
from helios.evaluation.robustness.ultralytics_loader import import_yolo
from helios.runtime.session import import_onnxruntime
from helios.runtime.threads import get_thread_count, limit_threads

IMAGE = make_street_image(0, size=(128, 64))[0]
SMALL_VIT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
LABELS = {"id2label": {0: "road", 1: "car"}}


@torch.no_grad()
def predict(name, image=IMAGE, classes=None, **options):
    predictor = load_predictor(str(name), torch.device("cpu"), classes=classes, **options)
    return parse_prediction(predictor(image), classes or predictor.classes), predictor.classes


def save_onnx(path, graph):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> {graph}'), path)
    return path


def test_transformers_detector_returns_pixel_boxes(tmp_path):
    model = transformers.YolosForObjectDetection(transformers.YolosConfig(image_size=[32, 32], **SMALL_VIT, **LABELS))
    model.bbox_predictor.layers[-1].weight.data.zero_()  # every box is the central half of the frame
    model.class_labels_classifier.layers[-1].bias.data[1] = 20
    model.save_pretrained(tmp_path)
    transformers.YolosImageProcessor().save_pretrained(tmp_path)
    prediction, classes = predict(tmp_path, resize=False)
    assert np.allclose(prediction["boxes"], [32, 16, 96, 48]) and {classes[i] for i in prediction["labels"]} == {"car"}


def test_transformers_segmenter_returns_a_mask(tmp_path):
    sizes = {"hidden_sizes": [8] * 4, "depths": [1] * 4, "num_attention_heads": [1] * 4, "decoder_hidden_size": 8}
    model = transformers.SegformerForSemanticSegmentation(transformers.SegformerConfig(**sizes, **LABELS))
    model.decode_head.classifier.bias.data[1] = 20
    model.save_pretrained(tmp_path)
    transformers.SegformerImageProcessor(size={"height": 64, "width": 64}).save_pretrained(tmp_path)
    assert np.array_equal(predict(tmp_path)[0]["mask"], np.ones((64, 128)))


@pytest.mark.parametrize(
    "processor",
    [
        transformers.MobileViTImageProcessor(size={"shortest_edge": 40}, crop_size=32),
        transformers.BeitImageProcessor(size=40, crop_size=32, do_center_crop=True),
        transformers.RTDetrImageProcessor(
            size={"max_height": 32, "max_width": 32}, do_pad=True, pad_size={"height": 32, "width": 32}
        ),
    ],
    ids=lambda processor: type(processor).__name__,
)
def test_processor_maps_the_whole_frame_onto_the_whole_input(tmp_path, processor):
    processor.save_pretrained(tmp_path)
    image = Image.new("RGB", (128, 64))
    image.paste("white", (0, 0, 32, 32))
    pixels = load_processor(str(tmp_path), resize=True)(images=image, return_tensors="pt").pixel_values[0, 0]
    is_white = pixels > (pixels.max() + pixels.min()) / 2
    assert (is_white[0].float().mean(), is_white[:, 0].float().mean()) == (0.25, 0.5)
    assert "MobileViT" in type(processor).__name__ or pixels.shape == (32, 32)


def test_transformers_backbone_is_rejected(tmp_path):
    transformers.ViTModel(transformers.ViTConfig(**SMALL_VIT)).save_pretrained(tmp_path)
    with pytest.raises(HeliosError, match="neither a detector nor a segmenter"):
        predict(tmp_path)


@pytest.mark.parametrize(
    ("name", "key", "class_count"),
    [("ssdlite320_mobilenet_v3_large", "boxes", 91), ("lraspp_mobilenet_v3_large", "mask", 21)],
)
def test_torchvision_models_load_with_their_classes(monkeypatch, name, key, class_count):
    build = torchvision.models.get_model
    monkeypatch.setattr(torchvision.models, "get_model", lambda name, weights: build(name, weights_backbone=None))
    prediction, classes = predict(f"torchvision:{name}")
    assert prediction[key].size and len(classes) == class_count and "car" in classes


def test_onnx_detector_boxes_are_scaled_from_its_input_size(tmp_path):
    graph = """detector (float[1, 3, 16, 64] image) => (float[1, 4] boxes, float[1, 1, 1, 1] scores, int64[1] labels) {
        boxes = Constant <value = float[1, 4] {8, 4, 32, 12}> ()
        scores = ReduceMean (image)
        labels = Constant <value = int64[1] {1}> ()
    }"""
    prediction, _ = predict(save_onnx(tmp_path / "detector.onnx", graph), classes=["road", "car"])
    assert prediction["boxes"].tolist() == [[16, 16, 64, 48]]
    assert prediction["scores"] == pytest.approx([np.mean(IMAGE) / 255], abs=0.01)


def test_onnx_segmenter_takes_rgb_at_the_frame_size(tmp_path):
    graph = "segmenter (float[1, 3, H, W] image) => (float[1, 3, H, W] logits) { logits = Identity (image) }"
    prediction, _ = predict(save_onnx(tmp_path / "segmenter.onnx", graph), classes=["red", "green", "blue"])
    assert np.array_equal(prediction["mask"], np.argmax(IMAGE, 2))


@pytest.mark.parametrize(
    ("output", "nodes"),
    [
        ("int64[1, 1, H, W]", "mask = ArgMax <axis = 1> (image)"),
        ("int64[1, H, W]", "mask = ArgMax <axis = 1, keepdims = 0> (image)"),
        ("float[1, 1, H, W]", "indices = ArgMax <axis = 1> (image) mask = Cast <to = 1> (indices)"),
    ],
)
def test_onnx_segmenter_may_apply_argmax(tmp_path, output, nodes):
    graph = f"segmenter (float[1, 3, H, W] image) => ({output} mask) {{ {nodes} }}"
    prediction, _ = predict(save_onnx(tmp_path / "segmenter.onnx", graph), classes=["red", "green", "blue"])
    assert np.array_equal(prediction["mask"], np.argmax(IMAGE, 2))


@pytest.mark.parametrize(
    ("output", "nodes", "message"),
    [
        ("float[1, H, W, 3]", "mask = Transpose <perm = [0, 2, 3, 1]> (image)", r"not float32 \(1, 64, 128, 3\)"),
        ("float[1, 1, H, W]", "axes = Constant <value_ints = [1]> () mask = ReduceMean (image, axes)", "integer mask"),
        ("float[1, 3, H, W]", "negative = Neg (image) mask = Sqrt (negative)", "NaN"),
    ],
)
def test_onnx_output_that_is_no_mask_is_rejected(tmp_path, output, nodes, message):
    graph = f"segmenter (float[1, 3, H, W] image) => ({output} mask) {{ {nodes} }}"
    with pytest.raises(HeliosError, match=message):
        predict(save_onnx(tmp_path / "segmenter.onnx", graph), classes=["red", "green", "blue"])


def test_onnx_predictor_disables_telemetry(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(import_onnxruntime(), "disable_telemetry_events", lambda: calls.append("disabled"))
    import_onnxruntime.cache_clear()
    graph = "segmenter (float[1, 3, H, W] image) => (float[1, 3, H, W] logits) { logits = Identity (image) }"
    load_predictor(str(save_onnx(tmp_path / "segmenter.onnx", graph)), torch.device("cpu"))
    assert calls == ["disabled"]


def test_predictor_does_not_change_the_thread_count(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    source = "import cv2, torch\ncv2.setNumThreads(0)\ndef predict(image):\n    torch.set_num_threads(1)"
    (tmp_path / "single_threaded.py").write_text(source)
    with limit_threads(2):
        load_predictor("single_threaded:predict", torch.device("cpu"))(IMAGE)
        assert get_thread_count() == 2


@pytest.fixture
def save_yolo(tmp_path, monkeypatch):
    """Save a random model of an Ultralytics architecture. If it is a detector, it prefers class 2."""
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))

    def save(architecture):
        model = import_yolo()(f"{architecture}.yaml")
        head = model.model.model[-1]
        for class_branch, box_branch in zip(getattr(head, "cv3", ()), getattr(head, "cv2", ()), strict=True):
            class_branch[-1].bias.data[2] = 5
            box_branch[-1].bias.data[1::16] = 20  # each side is one stride from the anchor, so NMS keeps every box
        model.ckpt = {"train_args": {"imgsz": 64}}
        model.save(tmp_path / "model.pt")
        return tmp_path / "model.pt"

    return save


@pytest.mark.parametrize("architecture", ["yolo11n", "yolo11n-obb"])
def test_ultralytics_checkpoint_returns_pixel_boxes(save_yolo, architecture):
    prediction, classes = predict(save_yolo(architecture))
    assert set(prediction["labels"]) == {2} and len(classes) == 80
    centers = prediction["boxes"].reshape(-1, 2, 2).mean(1)
    assert IMAGE.width / 2 < centers[:, 0].max() <= IMAGE.width


def test_ultralytics_semantic_segmenter_returns_a_mask(save_yolo):
    assert predict(save_yolo("yolo26n-sem"))[0]["mask"].shape == (64, 128)


def test_ultralytics_classifier_is_rejected(save_yolo):
    with pytest.raises(HeliosError, match="its task is classify"):
        predict(save_yolo("yolo11n-cls"))


@pytest.mark.parametrize("architecture", ["yolo11n", "yolo11n-obb"])
def test_ultralytics_onnx_export_matches_its_checkpoint(save_yolo, architecture):
    checkpoint, image = save_yolo(architecture), IMAGE.resize((128, 128))
    export = import_yolo()(checkpoint).export(format="onnx", imgsz=64, simplify=False)
    (expected, expected_classes), (actual, classes) = predict(checkpoint, image), predict(export, image)
    assert classes == expected_classes and set(actual["labels"]) == {2}
    assert actual["scores"] == pytest.approx(expected["scores"], abs=1e-4)
    assert np.sort(actual["boxes"], axis=0) == pytest.approx(np.sort(expected["boxes"], axis=0), abs=0.1)


@pytest.mark.slow
def test_ultralytics_is_offline_and_leaves_the_process_and_its_settings_unchanged(save_yolo, tmp_path):
    script = """if True:
        import os, socket, sys, cv2, torch
        from PIL import Image
        from helios.evaluation.robustness.loaders import load_predictor
        lookups = []
        socket.getaddrinfo = lambda *args: lookups.append(args)
        def get_state():
            return cv2.getNumThreads(), torch.get_num_threads(), os.getenv("OMP_NUM_THREADS"), Image.open
        cv2.setNumThreads(3), torch.set_num_threads(3)
        expected = get_state()
        load_predictor(sys.argv[1], torch.device("cpu"))(Image.new("RGB", (64, 64)))
        from ultralytics.utils import SETTINGS, checks, events
        assert get_state() == expected and SETTINGS["sync"]
        assert not (lookups or checks.AUTOINSTALL or events.events.enabled)
    """
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("OMP_", "PYTEST_"))}
    process = subprocess.run([sys.executable, "-c", script, save_yolo("yolo11n")], env=environment, cwd=tmp_path)
    assert process.returncode == 0


@pytest.mark.slow
def test_detr_finds_the_example_cars():
    prediction, classes = predict("facebook/detr-resnet-50", Image.open(EXAMPLE_IMAGE).resize((640, 360)), resize=False)
    assert ((prediction["labels"] == classes.index("car")) & (prediction["scores"] > 0.9)).sum() >= 4
