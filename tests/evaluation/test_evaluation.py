"""The field's judges are tiny random models of their classes here. The light judges are the real ones."""

import base64
import json
import shutil
import string
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from conftest import (
    EXAMPLE_IMAGE,
    assert_single_line_error,
    has_horizontal_overflow,
    invoke_cli,
    make_manifest,
    make_street_image,
)
from PIL import Image
from torch_fidelity import feature_extractor_inceptionv3 as fidelity
from torchvision import transforms

from helios.cli.evaluate import app
from helios.data.manifest import read_manifest, write_manifest
from helios.evaluation import extractors, scoring
from helios.evaluation.frame_metrics import compute_mask_confusion
from helios.evaluation.methods import build_histogram_matcher
from helios.evaluation.suite import FeatureCache, load_suite
from helios.media.tensors import from_pil
from helios.methods.helios.training.stage import train_stage

CPU = torch.device("cpu")
MARKUP_NAME = "<img src=x onerror=alert(1)>$_{[b]"


@pytest.fixture(scope="module")
def tiny_extractors(tmp_path_factory):
    root = tmp_path_factory.mktemp("judges")
    torch.manual_seed(0)
    small = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    letters = [*string.ascii_lowercase, *(f"{letter}</w>" for letter in string.ascii_lowercase)]
    vocabulary = {token: index for index, token in enumerate([*letters, "<|startoftext|>", "<|endoftext|>"])}
    text = small | {"vocab_size": 54, "bos_token_id": 52, "eos_token_id": 53}
    labels = dict(enumerate(extractors.Detr.CLASSES))
    resnet = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_features=["stage4"])
    detr = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    segformer = {"hidden_sizes": [8] * 4, "depths": [1] * 4, "num_attention_heads": [1] * 4, "decoder_hidden_size": 8}
    models = {
        "dinov2": transformers.Dinov2Model(transformers.Dinov2Config(**small)),
        "dino": transformers.ViTModel(transformers.ViTConfig(**small)),
        "clip": transformers.CLIPModel(transformers.CLIPConfig(text_config=text, vision_config=small)),
        "segmenter": transformers.SegformerForSemanticSegmentation(
            transformers.SegformerConfig(num_labels=19, **segformer)
        ),
        "detector": transformers.DetrForObjectDetection(
            transformers.DetrConfig(
                backbone_config=resnet,
                num_queries=4,
                id2label=labels,
                label2id={v: k for k, v in labels.items()},
                **detr,
            )
        ),
    }
    for role, model in models.items():
        model.save_pretrained(root / role)
    tokenizer = transformers.CLIPTokenizer(vocab=vocabulary, merges=[])
    transformers.CLIPProcessor(transformers.CLIPImageProcessor(), tokenizer).save_pretrained(root / "clip")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fidelity, "load_state_dict_from_url", lambda *_, **__: {})
        patch.setattr(fidelity.FeatureExtractorInceptionV3, "load_state_dict", lambda *_: None)
        inception = fidelity.FeatureExtractorInceptionV3("inception", ["2048"])
    for weight in inception.parameters():
        if weight.ndim == 4:
            torch.nn.init.kaiming_normal_(weight)
    (root / "inception").mkdir()
    torch.save(inception.state_dict(), root / "inception" / "weights.pth")
    return {role: str(root / role) for role in (*models, "inception")}


@pytest.fixture(scope="module")
def val_manifest(tmp_path_factory):
    """With boxes, with a mask on two frames, and with a name that looks like markup."""
    manifest = make_manifest(tmp_path_factory.mktemp("val"), "val", count=4, first_seed=100)
    frames = read_manifest(manifest)
    Image.new("L", (96, 54), 3).save(manifest.with_name("mask.png"))
    frames[1:3] = [replace(frame, mask=manifest.with_name("mask.png"), mask_classes="camvid") for frame in frames[1:3]]
    frames[0] = replace(frames[0], image=frames[0].image.rename(frames[0].image.with_stem(MARKUP_NAME)))
    write_manifest(manifest, frames)
    return manifest


@pytest.fixture(scope="module")
def run_evaluation(val_manifest, model_directory, tmp_path_factory):
    def run(*arguments, model=model_directory, data=val_manifest):
        directory = tmp_path_factory.mktemp("report")
        return directory, invoke_cli(
            app, "--data", data, "--model", model, "--out", directory, "--cache", directory / "cache", *arguments
        )

    return run


@pytest.fixture(scope="module")
def report(run_evaluation, val_manifest, tiny_extractors):
    overrides = [f"--judge={role}={directory}" for role, directory in tiny_extractors.items()]
    directory, result = run_evaluation(*overrides, "--relit", f"[b]copy$_{{$<i>={val_manifest.parent / 'frames'}")
    assert result.exit_code == 0, result.stderr
    return directory, result


def read_rows(directory, direction):
    return json.loads((directory / "results.json").read_text())[direction]["rows"]


def test_results_have_every_method_and_metric(report, model_directory):
    night = read_rows(report[0], "to_night")
    baselines = ["unchanged input", "histogram matching"]
    assert list(night) == [*baselines, str(model_directory), "[b]copy$_{$<i>", "real against real"]
    model = night[str(model_directory)]
    assert {"gap_closed", "fid", "kid", "clip", "dino_struct", "miou_cityscapes", "ap50_detr/car"} < set(model)
    assert model["fid"]["inflated"] and model["dino_struct"]["low"] > 0
    assert [model[key]["n"] for key in ("fid", "ap50_detr", "true_miou_cityscapes")] == [4, 3, 2]
    assert "[b]copy" in report[1].stdout and "FID" in report[1].stdout


@pytest.mark.parametrize("direction", ["to_night", "to_day"])
def test_results_of_a_copying_tool_equal_the_unchanged_input(report, direction):
    table = read_rows(report[0], direction)
    unchanged = table["unchanged input"]
    assert table["[b]copy$_{$<i>"] == unchanged
    assert [unchanged[key]["value"] for key in ("gap_closed", "dino_struct", "miou_cityscapes")] == [0, 0, 1]
    brightness = {name: row["brightness"]["value"] for name, row in table.items()}
    assert brightness["histogram matching"] == pytest.approx(brightness["real against real"], abs=0.02)
    assert abs(brightness["unchanged input"] - brightness["real against real"]) > 0.3


@pytest.fixture
def report_page(report, page):
    page.goto((report[0] / "report.html").as_uri())
    return page


def test_report_is_self_contained_and_escapes_names(report_page):
    assert report_page.evaluate("[...document.images].every(i => i.src.startsWith('data:') && i.naturalWidth > 0)")
    assert f"{MARKUP_NAME}.jpg" in report_page.locator("figcaption").all_text_contents()
    assert "[b]copy$_{$<i>" in report_page.locator("th span").all_text_contents()


def test_report_groups_metrics_and_sets_references_apart(report, report_page):
    table = report_page.locator("table").first
    realism, fidelity, exposure = table.locator("tbody").all_text_contents()
    assert all(term in realism for term in ("Realism", "gap closed", "FID", "KID", "CLIP"))
    assert all(term in fidelity for term in ("Fidelity", "DINO-struct", "mIoU to masks", "AP50"))
    assert "top quarter" in exposure
    references = ["unchanged input", "real against real"]
    assert table.locator("thead span").all_text_contents()[-2:] == references
    assert table.locator("thead .reference span").all_text_contents() == references
    assert {"Gap closed", "KD, KID"} < set(report_page.locator("dt").all_text_contents())
    row_count = report_page.locator("details:has-text('To night') th[scope=row]").count()
    assert row_count == len({key for row in read_rows(report[0], "to_night").values() for key in row})


def test_report_plots_state_directions_in_words(report_page):
    url = report_page.get_by_alt_text("Realism against fidelity, to night").get_attribute("src")
    svg = base64.b64decode(url.partition(",")[2]).decode()
    assert "gap closed (DINOv2) (higher is better)" in svg and "×100 (lower is better)" in svg


def test_report_scores_and_enlarges_the_worst_frames(report_page):
    figures = report_page.locator("h3:text('Most structure changed') + .row").first.locator("figure")
    scores = [float(text.rpartition(": ")[2]) for text in figures.locator("figcaption").all_text_contents()]
    assert scores[0] > scores[1] > scores[2] > 0
    figures.first.get_by_title("Enlarge").click()
    enlarged = report_page.locator("dialog img").last
    box = enlarged.bounding_box()
    assert box["width"] > 2 * figures.first.bounding_box()["width"] and box["y"] + box["height"] < 720
    report_page.locator("dialog input").fill("20")
    assert "20%" in enlarged.evaluate("image => getComputedStyle(image).clipPath")
    report_page.keyboard.press("Escape")
    assert not enlarged.is_visible()


@pytest.mark.parametrize("width", [360, 1280])
def test_report_fits_the_viewport(report_page, width):
    report_page.set_viewport_size({"width": width, "height": 720})
    report_page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert not has_horizontal_overflow(report_page)


def test_dino_keys_are_those_of_the_last_block(tiny_extractors):
    extractor, keys = extractors.DinoKeys(tiny_extractors["dino"], CPU), []
    extractor.net.layers[-1].attention.k_proj.register_forward_hook(lambda *call: keys.append(call[2]))
    result = extractor(make_street_image(0, size=(128, 64))[0])
    assert result.shape == (1 + 14 * 28, 16) and torch.equal(result, keys[0][0])


def test_dino_input_matches_cyclegan_turbo_preprocessing(tiny_extractors):
    extractor, inputs = extractors.DinoKeys(tiny_extractors["dino"], CPU), []
    extractor.net.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0][0]))
    extractor(image := Image.open(EXAMPLE_IMAGE))
    normalize = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    torch.testing.assert_close(inputs[0], normalize(transforms.ToTensor()(transforms.Resize(224)(image))))


def test_inception_matches_torch_fidelity_at_its_input_size(tiny_extractors):
    image, path = Image.open(EXAMPLE_IMAGE).resize((299, 299)), f"{tiny_extractors['inception']}/weights.pth"
    (expected,) = fidelity.FeatureExtractorInceptionV3("inception", ["2048"], path)(from_pil(image)[None])
    torch.testing.assert_close(extractors.Inception(path, CPU)(image), expected[0])


def test_inception_input_is_antialiased_and_not_quantized(tiny_extractors):
    extractor = extractors.Inception(tiny_extractors["inception"], CPU)
    extractor.net = torch.nn.Identity()
    stripes = np.zeros((598, 598, 3), np.uint8)
    stripes[:, ::2] = 255
    pixels = 128 * extractor(Image.fromarray(stripes)).view(3, 299, 299) + 128
    assert (pixels[..., 2:-2] - 127.5).abs().max() < 1e-3


def test_evaluate_scores_one_direction_without_outputs_for_the_other(
    run_evaluation, report, val_manifest, tiny_extractors, model_directory
):
    arguments = [f"--judge={role}={path}" for role, path in tiny_extractors.items()]
    arguments += ["--relit", f"tool={val_manifest.parent / 'frames' / 'day'}", "--cache", report[0] / "cache"]
    assert "no relit version" in assert_single_line_error(run_evaluation(*arguments)[1])
    directory, result = run_evaluation(*arguments, "--to", "night")
    assert "To night" in result.stdout and "To day" not in result.stdout
    assert "to_day" not in json.loads((directory / "results.json").read_text())
    rows, expected = read_rows(directory, "to_night"), read_rows(report[0], "to_night")
    assert rows["tool"] == expected["unchanged input"]
    assert all(rows[name] == expected[name] for name in (str(model_directory), "real against real"))


def test_feature_cache_is_keyed_by_weights_and_pixels(tiny_extractors, tmp_path, monkeypatch):
    first, retuned = (extractors.Dinov2(tiny_extractors["dinov2"], CPU) for _ in range(2))
    retuned.net.layernorm.bias += 1
    suite = replace(load_suite("field", tiny_extractors, False, CPU), inception=None, clip=None, dinov2=first)
    image, other = make_street_image(0)[0], make_street_image(1)[0]
    expected = suite.extract(image, FeatureCache(tmp_path))["dinov2"]
    monkeypatch.setattr(extractors.Dinov2, "__call__", lambda self, image: torch.zeros(1))
    assert torch.equal(suite.extract(image.copy(), FeatureCache(tmp_path))["dinov2"], expected)
    assert not suite.extract(other, FeatureCache(tmp_path))["dinov2"].any()
    assert not replace(suite, dinov2=retuned).extract(image, FeatureCache(tmp_path))["dinov2"].any()


def test_mask_confusion_maps_different_label_sets_to_camvid():
    road_and_bus = torch.tensor([[0, 15]], dtype=torch.uint8)
    confusion = compute_mask_confusion(
        Image.fromarray(np.array([[3, 8]], np.uint8)), "camvid", road_and_bus, "cityscapes"
    )
    assert confusion.trace() == confusion.sum() == 2


def test_histogram_matcher_is_identity_on_its_own_target(tmp_path):
    make_street_image(0)[0].save(tmp_path / "a.png")
    assert np.array_equal(
        build_histogram_matcher([tmp_path / "a.png"])(None, make_street_image(0)[0], 0), make_street_image(0)[0]
    )


@pytest.mark.parametrize("substitute", ["missing", "dino"])
def test_evaluate_rejects_an_unloadable_extractor(run_evaluation, tiny_extractors, tmp_path, substitute):
    overrides = tiny_extractors | {"segmenter": tiny_extractors.get(substitute, tmp_path)}
    message = assert_single_line_error(
        run_evaluation(*(f"--judge={role}={directory}" for role, directory in overrides.items()))[1]
    )
    assert "cannot load the segmenter judge" in message and "--judges light" in message


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda file: file.unlink(), "no relit version of"),
        (lambda file: Image.new("RGB", (9, 9)).save(file), "size of their sources"),
        (lambda file: file.write_text("text"), "not a JPEG"),
        (lambda file: shutil.copy(file, file.with_suffix(".png")), "cannot tell which"),
    ],
)
def test_evaluate_names_invalid_relit_frames(run_evaluation, val_manifest, tmp_path, corrupt, cause):
    corrupt(shutil.copytree(val_manifest.parent / "frames", tmp_path / "tool") / "day" / "00000065-00000000.jpg")
    message = assert_single_line_error(run_evaluation("--relit", f"tool={tmp_path / 'tool'}")[1])
    assert cause in message and "00000065-00000000" in message


def test_evaluate_requires_day_and_night_frames(run_evaluation, val_manifest, tmp_path):
    write_manifest(tmp_path / "days.csv", [frame for frame in read_manifest(val_manifest) if frame.altitude > 0])
    assert "0 night frames" in assert_single_line_error(run_evaluation(data=tmp_path / "days.csv")[1])


def test_evaluate_rejects_training_frames_even_resized_or_inherited(run_evaluation, manifest, tmp_path):
    overrides = ["albedo.warm-start.steps=1", "albedo.distil.steps=1", "relight.relight.steps=1"]
    train_stage("albedo", manifest, tmp_path / "first", "smoke", overrides)
    other = make_manifest(tmp_path / "other", "train", first_seed=200)
    train_stage("relight", other, tmp_path / "tuned", "smoke", overrides, init=str(tmp_path / "first"))
    val = make_manifest(tmp_path / "val", "val", first_seed=300)
    frames, trained = read_manifest(val), read_manifest(manifest)
    shutil.copy(trained[0].image, frames[0].image)
    Image.open(trained[1].image).resize((192, 108)).save(tmp_path / trained[1].image.name)
    shutil.copy(frames[2].image, tmp_path / trained[7].image.name)  # only the name is the same
    frames[1:3] = [replace(frames[i], image=tmp_path / trained[j].image.name) for i, j in ((1, 1), (2, 7))]
    write_manifest(val, frames)
    message = assert_single_line_error(run_evaluation(model=tmp_path / "tuned", data=val)[1])
    assert "was trained on" in message
    assert [frame.image.name in message for frame in frames[:4]] == [True, True, False, False]


@pytest.mark.slow
def test_light_suite_segments_and_detects_the_example():
    suite = load_suite("light", {}, True, CPU)
    outputs = suite.extract(Image.open(EXAMPLE_IMAGE))
    classes = outputs["segmenter"]
    sky, road, building, car = 0, 3, 1, 8
    assert [classes[y, x] for y, x in ((3, 56), (58, 40), (12, 6), (40, 62))] == [sky, road, building, car]
    assert ((outputs["detector"][:, 0] == 0) & (outputs["detector"][:, 1] > 0.9)).sum() >= 4


@pytest.mark.slow
def test_light_results_are_named_after_their_extractors(run_evaluation):
    directory, result = run_evaluation("--judges", "light")
    assert {"fd_dinov2", "kd_dinov2", "dinov2_struct", "miou_camvid"} < set(
        read_rows(directory, "to_day")["histogram matching"]
    )
    assert "FID" not in result.stdout and "CLIP" not in result.stdout and scoring.GAP_LABEL in result.stdout
