"""Perfect predictions, in each convention of COCO result files, score 1 or are refused."""

import json
from pathlib import Path

import pytest
import torch
from PIL import Image

from helios import HeliosError
from helios.evaluation.robustness import evaluate_robustness, run
from helios.evaluation.robustness.ultralytics_loader import import_yolo

CLASSES = ["car", "person", "truck"]
SIZE = 128


def list_boxes(frame_index, class_count=2):
    """Return (class index, bbox) pairs. No two boxes of any frames overlap."""
    return [(label, [4 + 24 * frame_index, 4 + 40 * label, 20, 30]) for label in range(class_count)]


def write_image(path, orientation=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.new("RGB", (SIZE, SIZE), "gray").save(path, exif=exif)


def write_yolo(names, class_count=2, split="val", orientation=1):
    for index, name in enumerate(names):
        write_image(Path("data/images", split, name), orientation)
        rows = [(c, x + w / 2, y + h / 2, w, h) for c, (x, y, w, h) in list_boxes(index, class_count)]
        labels = Path("data/labels", split, name).with_suffix(".txt")
        labels.parent.mkdir(parents=True, exist_ok=True)
        labels.write_text("".join(f"{c} {' '.join(str(value / SIZE) for value in box)}\n" for c, *box in rows))
    Path("data/images/train").mkdir(exist_ok=True)
    Path("data/data.yaml").write_text(f"names: {CLASSES}\ntrain: images/train\nval: images/val\n")


def write_coco(names, image_ids, category_ids=(1, 2, 3)):
    for name in names:
        write_image(Path("data", name))
    images = [{"id": key, "file_name": name} for key, name in zip(image_ids, names, strict=True)]
    categories = [{"id": key, "name": name} for key, name in zip(category_ids, CLASSES, strict=True)]
    content = {"images": images, "categories": categories, "annotations": make_results(image_ids, category_ids)}
    Path("data/labels.json").write_text(json.dumps(content))


def make_results(image_ids, category_ids=(0, 1), file_names=None):
    return [
        {"image_id": key, "category_id": category_ids[label], "bbox": bbox, "score": 0.9}
        | ({"file_name": file_names[index]} if file_names else {})
        for index, key in enumerate(image_ids)
        for label, bbox in list_boxes(index)
    ]


@pytest.fixture
def score(tmp_path, monkeypatch, model_directory):
    """Return the AP50 of a list of results."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    monkeypatch.setattr(run, "write_report", lambda *args: None)

    def score_results(results, **options):
        Path("results.json").write_text(json.dumps(results))
        files = {"source": "results.json", -20: "results.json"}
        scores = evaluate_robustness("data", files, "out", model=model_directory, **options)
        return round(scores.metrics[-20]["ap50"].value, 6)

    return score_results


def run_ultralytics_validator(task="detect"):
    """Return the predictions.json that Ultralytics' validator writes for a model that outputs the labels."""
    model = import_yolo()("yolo11n-obb.yaml" if task == "obb" else "yolo11n.yaml")
    model.model.names = dict(enumerate(CLASSES))

    class PerfectValidator(model.task_map[task]["validator"]):
        def update_metrics(self, predictions, batch):
            for index, prediction in enumerate(predictions):
                labels = self._prepare_batch(index, batch)
                prediction |= {"bboxes": labels["bboxes"], "cls": labels["cls"], "conf": torch.ones_like(labels["cls"])}
            super().update_metrics(predictions, batch)

        def eval_json(self, stats):
            return stats

    options = {"imgsz": SIZE, "plots": False, "workers": 0, "project": Path("runs").resolve(), "name": "val"}
    model.val(PerfectValidator, data=Path("data/data.yaml").resolve(), save_json=True, device="cpu", **options)
    return json.loads(Path("runs/val/predictions.json").read_text())


@pytest.mark.parametrize(("class_count", "orientation"), [(2, 1), (3, 6)])
def test_ultralytics_validator_file_scores_one(score, class_count, orientation):
    write_yolo(["0998.jpg", "998.jpg", "1000.jpg", "a.b.jpg"], class_count, orientation=orientation)
    write_image(Path("data/images/val/background.jpg"))
    results = run_ultralytics_validator()
    assert {item["image_id"] for item in results} == {998, 1000, "a.b"}
    assert [score(results, classes=classes) for classes in (None, CLASSES, ["_", *CLASSES])] == [1, 1, 1]


def test_ultralytics_validator_file_with_repeated_names_is_refused(score):
    write_yolo(["a/1.jpg", "b/1.jpg"])
    with pytest.raises(HeliosError, match=r"'1.jpg' matches .*a/1.jpg, .*b/1.jpg"):
        score(run_ultralytics_validator())


def test_ultralytics_oriented_boxes_score_as_their_enclosing_boxes(score):
    write_yolo(["a.jpg"])
    lines = (
        f"{label} " + " ".join(str(value / SIZE) for value in (x, y, x + w, y, x + w, y + h, x, y + h))
        for label, (x, y, w, h) in list_boxes(0)
    )
    Path("data/labels/val/a.txt").write_text("\n".join(lines))
    assert score(run_ultralytics_validator("obb")) == 1


@pytest.mark.parametrize(
    ("names", "image_ids"),
    [
        (["0998.jpg", "1000.jpg"], [998, 1000]),
        (["0998.jpg", "1000.jpg"], ["998", "1000"]),
        (["a.1.jpg", "a.2.jpg"], ["a.1", "a.2.png"]),
        (["a/1.jpg", "b/1.jpg"], ["C:\\elsewhere\\a\\1.jpg", "b/1"]),
        (["a.jpg", "b.jpg"], ["a_sun-20.jpg", "b_sun-7.5"]),
    ],
)
def test_image_id_may_be_a_name(score, names, image_ids):
    write_yolo(names)
    write_yolo(names, split="train")
    assert score(make_results(image_ids)) == 1


@pytest.mark.parametrize("convert", [int, str, float])
@pytest.mark.parametrize("classes", [None, CLASSES, ["person", "bird", "car", "dog"]])
def test_coco_ids_resolve_repeated_stems_in_any_json_type_and_beside_classes(score, convert, classes):
    write_coco(["a/2.jpg", "b/2.jpg", "b/1.jpg"], [1, 2, 3])
    assert score(make_results(list(map(convert, [1, 2, 3])), list(map(convert, [1, 2]))), classes=classes) == 1


def test_file_name_overrides_an_image_id_that_is_another_frames_coco_id(score):
    write_coco(["2.jpg", "1.jpg"], [1, 2], category_ids=(0, 1, 2))
    assert score(make_results([2, 1], [1, 2], ["2.jpg", "1.jpg"])) == 1
    assert score(make_results([1, 2])) == 1
    with pytest.raises(HeliosError, match="one frame's COCO id and another's name"):
        score(make_results([2, 1]))


def test_coco_id_resolves_a_repeated_file_name(score):
    write_coco(["a/x.jpg", "b/x.jpg"], [1, 2])
    assert score(make_results([1, 2], [1, 2], ["x.jpg", "x.jpg"])) == 1


def test_results_of_frames_that_are_not_evaluated_are_skipped(score):
    write_yolo(["a.jpg", "b.jpg"])
    write_yolo(["c.jpg"], split="train")
    assert score(make_results(["a", "b", "c"]), max_frames=1) == 1


def test_class_that_is_never_predicted_scores_zero(score):
    write_yolo(["a.jpg"])
    assert score(make_results(["a"], CLASSES)[:1]) == 0.5


@pytest.mark.parametrize(
    ("results", "message"),
    [
        (make_results(["a", "z"]), "no frame of the dataset has the image_id or file_name 'z'"),
        (make_results(["x/a", "y/a"]), "both 'x/a' and 'y/a' match"),
        (make_results(["a", "b"], [0, 7]), "cannot read category_id 0, 7"),
        (make_results(["a", "b"], [2, 0]), "the labels do not show that category_id 0, 2"),
        (make_results(["a", "b"], ["Car", "person"]), r"lacks the classes \['car'\]"),
        ([item | {"bbox": [0.1, 0.1, 0.2, 0.2]} for item in make_results(["a"])], "overlaps a label"),
        ([item | {"bbox": [1, 1, -2, 2]} for item in make_results(["a"])], r"results\[0\]\['bbox'\]"),
        ([item | {"score": None} for item in make_results(["a"])], r"results\[0\]\['score'\]"),
    ],
)
def test_results_that_cannot_be_resolved_are_refused(score, results, message):
    write_yolo(["a.jpg", "b.jpg"])
    with pytest.raises(HeliosError, match=message):
        score(results)
