"""Each adapter on a real model of its library, with random or planted weights."""

import numpy as np
import onnx.parser
import pytest
import torch
import torchvision
import transformers
from conftest import EXAMPLE_IMAGE, make_street_image
from PIL import Image

from helios import HeliosError
from helios.evaluation.robustness.predictors import load_predictor, parse_prediction

IMAGE = make_street_image(0, size=(128, 64))[0]
SMALL_VIT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
LABELS = {"id2label": {0: "road", 1: "car"}}


@torch.no_grad()
def predict(name, image=IMAGE, classes=None, **options):
    predictor = load_predictor(str(name), torch.device("cpu"), **options)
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


@pytest.mark.slow
def test_ultralytics_checkpoint_returns_pixel_boxes(tmp_path, monkeypatch):
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    monkeypatch.setenv("YOLO_OFFLINE", "true")
    model = pytest.importorskip("ultralytics").YOLO("yolo11n.yaml")
    for branch in model.model.model[-1].cv3:
        branch[-1].bias.data[2] = 5
    model.save(tmp_path / "model.pt")
    prediction, classes = predict(tmp_path / "model.pt")
    assert set(prediction["labels"]) == {2} and len(classes) == 80
    assert 1 < prediction["boxes"][:, 2].max() <= IMAGE.width


@pytest.mark.slow
def test_detr_finds_the_example_cars():
    prediction, classes = predict("facebook/detr-resnet-50", Image.open(EXAMPLE_IMAGE).resize((640, 360)), resize=False)
    assert ((prediction["labels"] == classes.index("car")) & (prediction["scores"] > 0.9)).sum() >= 4
