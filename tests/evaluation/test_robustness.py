import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import assert_single_line_error, has_horizontal_overflow, invoke_cli
from PIL import Image
from pycocotools.cocoeval import COCOeval

from helios import HeliosError, Relighter
from helios.cli.robustness import app
from helios.data.manifest import ManifestRow, write_manifest
from helios.evaluation.robustness import evaluate_robustness
from helios.evaluation.robustness.detection import FrameBoxes, build_coco, score_detections
from helios.evaluation.robustness.sources import Renderer
from helios.media.images import DecodedImage

BOXES = {"car": [10, 10, 50, 50], "<b>person": [60, 20, 70, 40]}
MIN_LEVELS = {"car": 60, "<b>person": 140}  # the gray level that `detect` needs for each
DAY_COUNT = 4


def detect(image):
    names = [name for name, level in MIN_LEVELS.items() if np.mean(image) >= level]
    return {"boxes": [BOXES[name] for name in names], "scores": [0.9] * len(names), "labels": names}


detect.classes = ["bird", *BOXES]


@pytest.fixture(autouse=True)
def write_dataset(tmp_path, monkeypatch):
    """Day frames of level 200 and night frames of level 100, with COCO labels."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    names = [*(f"day/{index}<i>.png" for index in range(DAY_COUNT)), "night/a.png", "night/b.png"]
    labels = {"images": [], "annotations": [], "categories": [{"id": 7 + i, "name": n} for i, n in enumerate(BOXES)]}
    for image_id, name in enumerate(names, 100):
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (96, 54), (200 - image_id % 100 if "day" in name else 100,) * 3).save(Path("data", name))
        labels["images"].append({"id": image_id, "file_name": name})
        for category_id, (x, y, right, bottom) in enumerate(BOXES.values(), 7):
            bbox = [x, y, right - x, bottom - y]
            labels["annotations"].append({"image_id": image_id, "category_id": category_id, "bbox": bbox})
    Path("data/labels.json").write_text(json.dumps(labels))


@pytest.fixture
def run_planted(monkeypatch, model_directory):
    """Evaluate with a relighter whose output has the level 100 + 3 × altitude."""

    def sweep(self, image, altitudes, **options):
        return (Image.new("RGB", image.size, (round(100 + 3 * sun),) * 3) for sun in altitudes)

    monkeypatch.setattr(Relighter, "sweep", sweep)

    def run(predictor=detect, data="data", sun=(30, 0, -20), **options):
        evaluate_robustness(data, predictor, "out", sun, **({"camera": None, "model": model_directory} | options))
        return json.loads(Path("out/results.json").read_text())

    return run


def get_curve(results, key):
    return [round(point["metrics"][key]["value"], 6) for point in results["curve"]]


def test_score_detections_matches_pycocotools_on_the_set_and_on_a_resample():
    rng, frames = np.random.default_rng(0), []
    for count in rng.integers(0, 9, 12):
        corners = rng.uniform(0, 200, (count, 2))
        truth = np.column_stack([rng.integers(0, 2, count), corners, corners + rng.uniform(15, 150, (count, 2))])
        detections = np.repeat(truth, 3, 0)[rng.random(3 * count) < 0.6]
        detections[:, 1:] += rng.uniform(-7, 7, (len(detections), 4))
        frames.append(FrameBoxes(truth[1:], np.column_stack([detections, rng.random(len(detections))]), truth[:1]))
    weights = torch.tensor([[1.0] * 12, [0, 3, 1, 0, 2, 1, 1, 0, 0, 2, 1, 1]])
    metrics = score_detections(frames, ["a", "b", "absent"], weights, 0.5).metrics
    for row, counts in enumerate(weights.int()):
        resample = [frame for frame, count in zip(frames, counts, strict=True) for _ in range(count)]
        truth, detections, crowds = zip(*resample, strict=True)
        evaluator = COCOeval(build_coco(truth, 3, crowds), build_coco(detections, 3), "bbox")
        evaluator.evaluate(), evaluator.accumulate(), evaluator.summarize()
        keys = {"ap": 0, "ap50": 1, "ap/size/small": 3, "ap/size/medium": 4, "ap/size/large": 5}
        for key, index in keys.items():
            assert metrics[key].values[row].item() == pytest.approx(evaluator.stats[index])
        assert metrics["ap/class/b"].values[row].item() == pytest.approx(
            evaluator.eval["precision"][:, :, 1, 0, 2].mean()
        )


def test_curve_recovers_planted_failures(run_planted):
    results = run_planted()
    assert get_curve(results, "ap") == [1, 0.5, 0]
    assert get_curve(results, "ap50/class/car") == get_curve(results, "ap/size/medium") == [1, 1, 0]
    assert get_curve(results, "ap/size/small") == [1, 0, 0]
    assert (results["source"]["ap"]["n"], results["real_night"]["ap"]["value"]) == (2 * DAY_COUNT, 0.5)
    assert results["fraction_of_real_drop"]["ap"]["value"] == 2
    assert "ap/class/car" not in results["fraction_of_real_drop"]
    missed = [(item["class"], item["box"], item["first_missed"]) for item in results["objects"]]
    assert missed == [("car", BOXES["car"], -20), ("<b>person", BOXES["<b>person"], 0)] * DAY_COUNT
    assert [frame["first_failed"] for frame in results["frames"]] == [0] * DAY_COUNT
    assert not any(item["detected_in_source"] for item in run_planted(threshold=0.95)["objects"])


@pytest.mark.parametrize("category_id", [7, 9])
def test_detections_inside_a_crowd_are_not_false_positives(run_planted, category_id):
    labels = json.loads(Path("data/labels.json").read_text())
    labels["categories"].append({"id": 9, "name": "region"})
    labels["annotations"][0] |= {"iscrowd": 1, "category_id": category_id, "bbox": [0, 0, 55, 54]}
    Path("data/labels.json").write_text(json.dumps(labels))
    result = run_planted()["source"]["ap/class/car"]
    assert (result["value"], result["n"]) == (1, DAY_COUNT - 1)


def test_frame_breaks_if_its_objects_are_lost_while_others_are_found(run_planted):
    def predict(image):
        name = "car" if np.mean(image) > 150 else "<b>person"
        return {"boxes": [BOXES[name]], "scores": [0.9], "labels": [name]}

    assert [frame["first_failed"] for frame in run_planted(predict, classes=list(BOXES))["frames"]] == [0] * DAY_COUNT
    assert "break is car, at +0°: it loses 4 of its 4" in Path("out/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "sentence"),
    [({"sun": [30]}, "No class loses 25% of its detected objects down to +30°"), ({"threshold": 1}, "finds nothing")],
)
def test_page_says_why_no_class_breaks(run_planted, options, sentence):
    run_planted(**options)
    assert sentence in Path("out/report.html").read_text(encoding="utf-8")


def test_class_with_a_slash_has_table_rows(run_planted):
    run_planted(class_map={"car": "car/van"})
    assert Path("out/report.html").read_text(encoding="utf-8").count('<th scope="row">car/van<') == 2


def test_columns_with_different_classes_are_flagged_and_compared_on_shared_classes(run_planted):
    labels = json.loads(Path("data/labels.json").read_text())
    labels["annotations"] = [a for a in labels["annotations"] if a["image_id"] < 104 or a["category_id"] == 8]
    Path("data/labels.json").write_text(json.dumps(labels))
    results = run_planted(sun=[0])
    assert results["fraction_of_real_drop"]["ap"]["value"] == pytest.approx(1)  # all people are lost in both
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert "Overall, the columns average different classes: only the day frames have car." in page


def test_drop_fraction_is_omitted_if_the_real_drop_is_not_significant(run_planted):
    Image.new("RGB", (96, 54), "white").save("data/night/b.png")
    results = run_planted()
    assert results["real_night"]["ap"]["value"] < 0.8 and results["fraction_of_real_drop"] == {}


def test_interrupted_run_resumes_and_changed_inputs_are_recomputed(run_planted):
    calls = []

    def predict(image, limit):
        calls.append(image)
        if len(calls) > limit:
            raise KeyboardInterrupt
        return detect(image)

    def count_calls(limit=100, **options):
        calls.clear()
        run_planted(lambda image: predict(image, limit), classes=detect.classes, **options)
        return len(calls) - 1  # one call identifies the predictor

    with pytest.raises(KeyboardInterrupt):
        count_calls(limit=1 + 6)
    assert count_calls() == 4 * DAY_COUNT + 1 - 6  # the two night frames are identical
    assert count_calls() == 0
    assert count_calls(sun=[30, 10]) == count_calls(sun=[30], seed=1) == DAY_COUNT
    blind = run_planted(lambda image: detect(Image.new("L", (1, 1))), classes=detect.classes)
    assert get_curve(blind, "ap") == [0, 0, 0]


def test_renderer_relights_all_altitudes_in_one_sweep(model_directory, relighter, monkeypatch):
    image = Image.open("data/night/a.png")
    expected = [image, relighter(image, 30), relighter(image, -20)]
    sweeps, sweep = [], Relighter.sweep
    monkeypatch.setattr(Relighter, "sweep", lambda *args, **kwargs: sweeps.append(args[2]) or sweep(*args, **kwargs))
    renderer = Renderer(model_directory, torch.device("cpu"), None, 0)
    assert np.array_equal(list(renderer.render(Path("a.png"), DecodedImage.of(image), ["source", 30, -20])), expected)
    assert sweeps == [[30, -20]]


def test_class_mismatch_lists_both_sets_and_a_map_resolves_it(run_planted):
    def predict(image):
        return {"boxes": torch.tensor([BOXES["car"]]), "scores": torch.ones(1), "labels": torch.tensor([1])}

    with pytest.raises(HeliosError, match=r"dataset has \['<b>person', 'car'\]. The predictor has \['auto', 'bird'\]"):
        run_planted(predict, classes=["bird", "auto"])
    results = run_planted(predict, classes=["bird", "auto"], class_map={"auto": "car", "<b>person": ""})
    assert get_curve(results, "ap") == [1, 1, 1] and results["source"]["ap"]["n"] == DAY_COUNT


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (None, "must return"),
        ({"boxes": []}, "must return"),
        ({"boxes": [[0, 0, 1]], "scores": [1], "labels": [0]}, "must return"),
        ({"boxes": [[0, 0, 1, 1]], "scores": [np.nan], "labels": [0]}, "finite"),
        ({"boxes": [[0, 0, 1, 1]], "scores": [1], "labels": [3]}, "outside its 3 classes"),
        (np.full((4, 4), 0.5), "integer mask"),
        (np.zeros((4, 4), int), "returns masks, but data has none"),
    ],
)
def test_invalid_predictions_are_named(run_planted, output, message):
    with pytest.raises(HeliosError, match=message):
        run_planted(lambda image: output, classes=detect.classes)


def test_segmenter_curve_recovers_planted_iou(run_planted):
    mask = np.full((54, 96), 3, np.uint8)  # road
    mask[:18], mask[-18:] = 0, 11  # sky and void
    Image.fromarray(mask).save("mask.png")
    row = ManifestRow(Path(), 30, "", "", "val", mask=Path("mask.png"), mask_classes="camvid")
    write_manifest(Path("val.csv"), [replace(row, image=p, sequence=p.name) for p in Path("data/day").iterdir()])

    def segment(image):
        """Sky is right at 30°, mistaken for road at 0°, and half of it for a class that is not evaluated at -20°."""
        level = np.mean(image)
        return np.array([[1, 1] if level > 150 else [0, 0] if level > 50 else [1, 2], [0, 0], [1, 1]])

    absent = ["building", "pole", "pavement", "tree", "sign", "fence", "car", "pedestrian", "bicyclist"]
    results = run_planted(segment, "val.csv", classes=["road", "sky", "bird", *absent])
    assert get_curve(results, "miou/class/sky") == [1, 0, 0.5] and get_curve(results, "miou/class/road") == [1, 0.5, 1]
    assert get_curve(results, "miou") == [1, 0.25, 0.75] and results["real_night"] is None
    assert [frame["first_failed"] for frame in results["frames"]] == [0] * DAY_COUNT
    assert "break is sky, at +0°: its IoU falls from 1.00 to 0.00" in Path("out/report.html").read_text("utf-8")


def test_command_scores_coco_result_files(model_directory):
    annotations = json.loads(Path("data/labels.json").read_text())["annotations"]
    for name, category_ids in (("all", (7, 8)), ("cars", (7,)), ("none", ())):
        records = [item | {"score": 0.8} for item in annotations if item["category_id"] in category_ids]
        Path(f"{name}.json").write_text(json.dumps(records))
    files = [f"--predictions={item}.json" for item in ("source=all", "-20=none", "-5=cars", "night=cars")]
    result = invoke_cli(app, "--data=data", "--out=out", "--model", model_directory, *files)
    assert "AP: the drop at -20° is 200% (200% to 200%) of the drop on real nights" in result.stdout
    assert get_curve(json.loads(Path("out/results.json").read_text()), "ap") == [0.5, 0]


def test_command_loads_a_function_and_applies_the_camera(model_directory):
    Path("my_detector.py").write_text(
        "images = []\ndef predict(image):\n    images.append(image)\n    return dict(boxes=[], scores=[], labels=[])"
    )
    arguments = ["--data=data", "--out=out", "--model", model_directory, "--predictor=my_detector:predict"]
    arguments += ["--sun=30..-20", "--count=3", "--max-frames=1", "--classes=car, dog", "--map=<b>person="]
    for flag in ("--camera", "--no-camera"):
        assert invoke_cli(app, *arguments, flag).exit_code == 0
    assert [point["sun"] for point in json.loads(Path("out/results.json").read_text())["curve"]] == [30, 5, -20]
    _, _, noon, _, night, _, _, plain_noon, _, plain_night = sys.modules.pop("my_detector").images
    assert np.array_equal(noon, plain_noon) and not np.array_equal(night, plain_night)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "either --predictor or --predictions"),
        ("--predictor no_such_module:f", "No module named"),
        ("--predictor json:loads", "pass --classes"),
        ("--predictor torchvision:resnet18", "fasterrcnn_resnet50_fpn"),
        ("--predictor data/labels.onnx", "cannot load the predictor"),
        ("--predictor json:loads --sun 91", "between -90 and 90"),
        ("--predictor json:loads --data data/day", "no labeled day frames"),
        ("--predictor json:loads --map car", "OLD=NEW"),
        ("--predictions dusk=a.json", "source, night or an altitude"),
        ("--predictions 0=a.json", "source=FILE"),
        ("--predictions source=data/labels.json", "not a COCO result file"),
        ("--predictions source=other.json", "no frame of the dataset has the image_id or file_name 1"),
    ],
)
def test_command_names_invalid_input(model_directory, arguments, message):
    Path("other.json").write_text(json.dumps([{"image_id": 1, "category_id": 7, "bbox": [0, 0, 1, 1], "score": 1}]))
    result = invoke_cli(app, "--data=data", "--out=out", "--model", model_directory, *arguments.split())
    assert message in assert_single_line_error(result)


def test_page_is_self_contained_and_shows_the_failures(run_planted, page):
    run_planted()
    page.set_viewport_size({"width": 360, "height": 720})
    page.goto(Path("out/report.html").resolve().as_uri())
    assert page.evaluate("[...document.images].every(i => i.src.startsWith('data:') && i.naturalWidth > 0)")
    assert page.locator("thead span").all_text_contents() == ["unchanged", "+30°", "+0°", "-20°", "real nights"]
    assert "<b>person" in page.locator("th").all_text_contents()
    assert page.locator("#first-missed td").all_text_contents() == ["0", "4", "4", "0"]
    assert not has_horizontal_overflow(page)
    page.get_by_title("Enlarge").first.click()
    assert page.locator("dialog figcaption").text_content() == "0<i>.png · at +0°: 1 of 2 objects lost"
    assert page.locator("dialog .pair span").all_text_contents() == list(BOXES)
    assert page.locator("dialog .pair .lost").all_text_contents() == ["<b>person"]
    summary = "The first class to break is <b>person, at +0°: it loses 4 of its 4 detected objects."
    assert page.locator("h1 + p").text_content() == summary
