"""Which boxes reach the object stage, from each dataset format, detector and interface."""

import pickle
import sys
from pathlib import Path

import albumentations
import av
import numpy as np
import pytest
import sample_datasets
import torch
from conftest import assert_single_line_error, make_street_image
from PIL import Image
from sample_datasets import CARS, make_scalabel_frame, save_frame, save_image, write_text
from torchvision import tv_tensors

from helios import HeliosError, ObjectBox
from helios.batch.settings import SETTINGS_PATH
from helios.evaluation.robustness import evaluate_robustness
from helios.methods.objects.crops import OFF, PERSON, RED, SIGN, SIGNAL, VEHICLE
from helios.runtime.object_stage import ObjectStage
from helios.transforms import albumentations as for_albumentations
from helios.transforms import torchvision as for_torchvision

PIXELS = np.asarray(make_street_image(0)[0])
DETECTOR_SOURCE = """
def detect(image):
    return {"boxes": [[40, 5, 46, 20], [1, 1, 9, 9], [50, 20, 60, 40]], "scores": [0.9, 0.9, 0.1], "labels": [0, 1, 0]}
"""


@pytest.fixture
def calls(monkeypatch):
    """The request and the objects of each day frame. The bundled detector finds nothing."""
    recorded, find_objects, detect_boxes = [], ObjectStage.find_objects, ObjectStage.detect_boxes

    def record_call(self, source, request):
        if (found := find_objects(self, source, request)).daylight:
            recorded.append((request, found.objects))
        return found

    monkeypatch.setattr(ObjectStage, "find_objects", record_call)
    monkeypatch.setattr(ObjectStage, "detect_boxes", lambda *x: detect_boxes(*x) if x[-1].detector else [])
    return recorded


def list_corners(objects):
    return [tuple(box) for box in objects.boxes.round().astype(int).tolist()]


@pytest.mark.parametrize(
    "name",
    ["yolo", "darknet", "coco", "scalabel", "voc", "kitti", "cityscapes", "labelme", "cvat", "fiftyone_samples", "mot"],
)
def test_labels_of_each_format_are_lit_and_the_detector_covers_the_other_classes(relight, calls, name):
    getattr(sample_datasets, f"write_{name}")(Path("data"))
    result = relight("data -o out --objects bundled")
    ((request, objects),) = calls
    assert list_corners(objects) == CARS and set(objects.classes) == {VEHICLE}
    assert list(request.detect) == [PERSON, SIGNAL, SIGN] and "boxes lit from labels: 4 vehicle" in result.stdout


def test_states_tracks_and_crowds_are_read_from_labels(relight, calls):
    save_frame("data/ride/ride-1.jpg")
    frame = make_scalabel_frame("ride-1.jpg", videoName="ride")
    signals = [
        frame["labels"][0] | {"category": "traffic light", "attributes": {"trafficLightColor": x}}
        for x in ("R", "none")
    ]
    frame["labels"] = [frame["labels"][0] | {"id": "7"}, frame["labels"][1] | {"attributes": {"crowd": True}}, *signals]
    write_text("data/labels.json", [frame])
    relight("data -o out --objects bundled")
    ((request, objects),) = calls
    assert request.boxes[0].track == "7" and objects.classes.tolist() == [VEHICLE, SIGNAL, SIGNAL]
    assert objects.states[1:].tolist() == [RED, OFF]


def test_boxes_follow_the_exif_rotation(relight, calls):
    exif = Image.Exif()
    exif[274] = 6
    save_image("data/a.jpg", exif=exif)
    write_text("data/labels.json", [make_scalabel_frame("a.jpg")])
    relight("data -o out --objects bundled")
    assert list_corners(calls[0][1]) == [(14, 6, 34, 26), (14, 70, 34, 90)]


def test_unknown_class_is_counted_until_it_is_mapped(relight, calls):
    save_frame("data/a.jpg")
    frame = make_scalabel_frame("a.jpg")
    write_text("data/labels.json", [frame | {"labels": [x | {"category": "Pkw"} for x in frame["labels"]]}])
    assert "left unlit (see --map): 2 Pkw" in relight("data -o out --objects bundled").stdout
    assert "from labels: 2 vehicle" in relight("data -o mapped --objects bundled --map Pkw=car").stdout
    assert [VEHICLE in request.detect for request, _ in calls] == [True, False]
    assert "class_map was" in assert_single_line_error(relight("data -o out --objects bundled --map Pkw=car"))
    assert "need the object stage" in assert_single_line_error(relight("data -o other --map Pkw=car"))


def test_users_detector_adds_only_confident_boxes_of_unlabeled_classes(relight, calls, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    sample_datasets.write_coco(Path("data"))
    write_text("signal_finder.py", DETECTOR_SOURCE)
    line = "data -o out --objects bundled --detector signal_finder:detect"
    assert "--classes" in assert_single_line_error(relight(line))
    assert "from the detector: 1 signal" in relight(line, "--classes", "traffic light,car").stdout
    assert list_corners(calls[0][1]) == [*CARS, (40, 5, 46, 20)]


def test_directory_from_before_the_object_stage_keeps_its_results_and_says_so(relight):
    sample_datasets.write_coco(Path("data"))
    relight("data -o out")
    record = sample_datasets.load_json("out" / SETTINGS_PATH)
    write_text(
        "out" / SETTINGS_PATH, record | {"settings": {k: v for k, v in record["settings"].items() if k != "objects"}}
    )
    output = relight("data -o out --objects bundled").stdout
    assert "2 done earlier" in output and "only new ones have their objects lit" in output


def test_signal_in_a_video_stays_lit_through_a_missed_detection(relight, monkeypatch):
    frame = np.full((216, 384, 3), 150, np.uint8)
    with av.open("clip.mp4", "w") as clip:
        stream = clip.add_stream("libx264", 25, width=384, height=216)
        for index in range(8):
            frame[:16, :16] = 0 if index == 4 else 255  # marks the frame that the detector misses
            clip.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        clip.mux(stream.encode())
    signal = ObjectBox("signal", 200, 50, 212, 80, "red")
    monkeypatch.setattr(ObjectStage, "detect_boxes", lambda self, image, *_: [signal] if image[4, 4, 0] > 128 else [])
    peaks = []
    for objects in ("bundled", "none"):
        relight(f"clip.mp4 -o {objects}.mp4 --objects {objects}")
        with av.open(f"{objects}.mp4") as clip:
            peaks.append([x.to_ndarray(format="rgb24")[50:80, 200:212, 0].max() for x in clip.decode(video=0)])
    added = np.subtract(*np.int16(peaks))
    assert added.min() > 50 and added.min() > 0.85 * added.max()


def test_robustness_lights_the_labeled_boxes(calls, tmp_path):
    sample_datasets.write_scalabel(tmp_path / "data")
    prediction = {"boxes": CARS, "scores": [0.9, 0.9], "labels": ["car", "car"]}
    evaluate_robustness(tmp_path / "data", lambda _: prediction, tmp_path / "out", [-20], classes=["car"], camera=None)
    assert list_corners(calls[0][1]) == CARS


def apply_torchvision(labels, **options):
    boxes = tv_tensors.BoundingBoxes([[x, y, 20, 20] for x, y, *_ in CARS], format="XYWH", canvas_size=(54, 96))
    transform = pickle.loads(pickle.dumps(for_torchvision.RandomRelight(-20, p=1, **options)))
    labels = labels if isinstance(labels[0], str) else torch.tensor(labels)
    transform(tv_tensors.Image(torch.tensor(PIXELS).permute(2, 0, 1)), {"boxes": boxes, "labels": labels})


def apply_albumentations(labels, **options):
    steps = [for_albumentations.RandomRelight(-20, p=1, **options)]
    transform = albumentations.Compose(steps, {"format": "pascal_voc", "label_fields": ["labels"]})
    pickle.loads(pickle.dumps(transform))(image=PIXELS, bboxes=CARS, labels=labels)


@pytest.mark.parametrize("apply_transform", [apply_torchvision, apply_albumentations])
def test_transforms_light_boxes_whose_labels_have_names(calls, apply_transform):
    apply_transform([1, 0], classes=["person", "car"])
    apply_transform(["car", "person"])
    apply_transform([1, 0])
    for _, objects in calls[:2]:
        assert list_corners(objects) == CARS and objects.classes.tolist() == [VEHICLE, PERSON]
    assert [list(request.detect) for request, _ in calls] == [[SIGNAL, SIGN], [], [VEHICLE, PERSON, SIGNAL, SIGN]]
    with pytest.raises(HeliosError, match="no name for the label 2"):
        apply_transform([1, 2], classes=["person", "car"])
