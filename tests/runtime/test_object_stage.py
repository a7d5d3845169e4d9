"""The bundled object stage. `python tools/bundle_objects.py` regenerates its graphs."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from helios import HeliosError, LowLightCamera, ObjectBox, Relighter
from helios.methods.objects.categories import match_class
from helios.methods.objects.crops import VEHICLE
from helios.methods.objects.tracking import compute_iou
from helios.runtime import object_stage, session
from helios.runtime.object_stage import ObjectRequest, ObjectStage

CAR, SIGNAL = ObjectBox("car", 270, 170, 370, 250), ObjectBox("traffic light", 480, 60, 496, 100)
LENSES = (274, 200, 290, 212), (350, 200, 366, 212)


def make_day(paint=(170, 170, 175), lamp=None):
    """Return a gray street with the rear of a car ahead, a signal, and a red cone beside the car."""
    image = Image.new("RGB", (640, 360), (120, 120, 122))
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, 640, 160), (190, 205, 225))
    draw.rectangle(CAR[1:5], paint)
    draw.rectangle((282, 174, 358, 195), (40, 45, 50))
    draw.rectangle((270, 238, 370, 250), (20, 20, 20))
    for lens in (*LENSES, (380, 200, 388, 220)):
        draw.rectangle(lens, (150, 25, 25))
    draw.rectangle(SIGNAL[1:5], (35, 35, 35))
    if lamp:
        draw.ellipse((483, 75, 493, 85), lamp)
    return np.asarray(image)


def crop(image, corners):
    left, top, right, bottom = corners
    return np.float32(image[top:bottom, left:right])


def apply_stage(stage, day, boxes, altitude=-20, **options):
    """Return a plain darkening of `day`, shaded and then lit."""
    night = day // 4 if day.dtype == np.uint8 else np.floor(day * 255 / 4 + 1e-3) / 255
    found = stage.find_objects(day, ObjectRequest(boxes, ()))
    return stage.draw(stage.predict_edits(found, night, altitude, **options), day, night)


@pytest.fixture(scope="module")
def stage():
    return ObjectStage()


@pytest.fixture(scope="module")
def bundled():
    return Relighter(device="cpu")


def test_lenses_of_a_car_ahead_glow_and_a_red_cone_beside_it_does_not(stage):
    lit = apply_stage(stage, make_day(), [CAR])[1]
    for lens in LENSES:
        red, green, _ = crop(lit, lens).mean((0, 1))
        assert red > 170 and red > green + 30
    assert crop(lit, (380, 200, 388, 220)).max() < 120


def test_red_paint_does_not_glow(stage):
    lit = apply_stage(stage, make_day(paint=(150, 25, 25)), [CAR])[1]
    assert np.median(crop(lit, (270, 196, 370, 238))[..., 0]) < 170


@pytest.mark.parametrize(
    ("state", "lamp", "order"),
    [
        ("red", (40, 230, 170), (0, 1)),  # the label outranks the pixels
        ("green", None, (1, 0)),
        (None, (255, 40, 30), (0, 1)),
        (None, (40, 230, 170), (1, 0)),
        (None, (255, 170, 20), (1, 2)),
    ],
)
def test_signal_glows_in_the_color_of_its_label_or_else_of_its_pixels(stage, state, lamp, order):
    unlit, lit = (crop(x, SIGNAL[1:5]) for x in apply_stage(stage, make_day(lamp=lamp), [SIGNAL._replace(state=state)]))
    added = (lit**2 - unlit**2).mean((0, 1))
    assert lit.max() > 200 and added[order[0]] > 1.5 * added[order[1]]


def test_signal_that_is_labeled_off_emits_nothing(stage):
    assert np.array_equal(*apply_stage(stage, make_day(), [SIGNAL._replace(state="off")]))


@given(
    st.sampled_from(["car", "person", "sign", "signal"]), st.integers(40, 120), st.integers(40, 120), st.integers(0, 99)
)
def test_shading_of_a_featureless_frame_shows_no_edge(stage, category, width, height, offset):
    box = ObjectBox(category, 200 + offset, 120, 200 + offset + width, 120 + height)
    shaded = np.int16(apply_stage(stage, np.full((360, 640, 3), 140, np.uint8), [box])[0])
    largest_change = np.abs(shaded - 35).max()
    assert (
        largest_change > 0
        and max(np.abs(np.diff(shaded, axis=axis)).max() for axis in (0, 1)) <= 1 + largest_change / 4
    )
    assert (shaded[:, : 200 + offset - width // 2 - 1] == 35).all()


def test_lights_and_altitude_scale_the_lamps(stage):
    def measure_emission(altitude, **options):
        unlit, lit = apply_stage(stage, make_day(), [CAR, SIGNAL], altitude, **options)
        return (np.float32(lit) - unlit).sum()

    assert measure_emission(-20) > measure_emission(-20, lights=0.3) > measure_emission(-20, lights=0) == 0
    assert measure_emission(-20) > measure_emission(0) > measure_emission(3) > measure_emission(4) == 0


@pytest.mark.skipif(not session.import_onnxruntime(), reason="ONNX Runtime is not installed")
def test_graphs_match_torch(stage):
    assert all(map(stage.steps.get_fingerprint, stage.steps.directories.values())), "run tools/bundle_objects.py"
    torch_stage, day = ObjectStage(), make_day(lamp=(255, 40, 30))
    torch_stage.steps.fingerprints = dict.fromkeys(stage.steps.directories.values())
    for boxes in ([CAR], [CAR, SIGNAL, ObjectBox("bus", 10, 150, 18, 156), ObjectBox("person", 630, 100, 660, 400)]):
        expected = apply_stage(torch_stage, day, boxes)[1]
        assert np.abs(np.int16(apply_stage(stage, day, boxes)[1]) - expected).max() <= 1
    for actual, expected in zip(*(x.steps.run("detect", day[:352]) for x in (stage, torch_stage)), strict=True):
        assert np.isclose(actual, expected, rtol=1e-3, atol=1e-3).mean() > 0.9  # flat areas tie for local maxima


def test_result_is_independent_of_the_bands_and_of_the_dtype(stage, monkeypatch):
    day, boxes = make_day(), [CAR, SIGNAL, ObjectBox("bus", 100, 150, 108, 158)]
    expected = np.int16(apply_stage(stage, day, boxes)[1])
    error = np.abs(255 * apply_stage(stage, np.float32(day) / 255, boxes)[1] - expected)
    assert error.max() < 3 and error.mean() < 0.2
    monkeypatch.setattr(object_stage, "BAND_PIXELS", 640 * 7)
    assert np.abs(apply_stage(stage, day, boxes)[1] - expected).max() <= 1


def test_glare_leaves_a_letterbox_black(stage):
    day = make_day().copy()
    day[:60] = day[-60:] = 0
    lit = apply_stage(stage, day, [SIGNAL._replace(state="green")])[1]
    assert lit[62:100].max() > 200 and not lit[:58].any()


def test_relighter_takes_boxes_for_each_type_and_for_batches(bundled):
    day = make_day()
    expected, plain = bundled(day, -20, boxes=[CAR]), bundled(day, -20, boxes=[])
    assert np.array_equal(plain, Relighter(device="cpu", objects=False)(day, -20))
    assert crop(expected, LENSES[0]).mean() > crop(plain, LENSES[0]).mean() + 30
    assert np.array_equal(
        bundled(Image.fromarray(day), -20, boxes=[("auto", *CAR[1:5])], class_map={"auto": "car"}), expected
    )
    assert np.array_equal(bundled([day, day], -20, boxes=[[], [CAR]]), [plain, expected])
    tensor = torch.tensor(np.stack([day, day])).permute(0, 3, 1, 2)
    assert np.array_equal(bundled(tensor, -20, boxes=[[CAR], []]).permute(0, 2, 3, 1), [expected, plain])
    assert np.abs(255 * bundled(day / 255, -20, boxes=[CAR]) - expected).mean() < 0.5


def test_variety_varies_the_lamps_between_sequences(bundled):
    def relight(**options):
        lit, unlit = (bundled(make_day(), -20, boxes=boxes, **options) for boxes in ([CAR], []))
        return round((crop(lit, CAR[1:5]) - crop(unlit, CAR[1:5])).mean(), 2)

    assert relight(sequence="a") == relight(sequence="b")
    assert len({relight(variety=1, sequence=name) for name in "abca"}) == 3


def test_days_and_night_sources_are_left_to_the_scene_model(bundled):
    for source, sun in ((make_day(), 30), (make_day() // 6, -20), (make_day() // 6, 30)):
        assert np.array_equal(bundled(source, sun, boxes=[CAR]), bundled(source, sun, boxes=[]))


def test_camera_amplifies_lamps_and_not_a_white_car(bundled):
    day, boxes = make_day(paint=(255, 255, 255)), [SIGNAL._replace(state="green")]
    options = {"boxes": boxes, "reference": np.full_like(day, 130)}
    plain, amplified = (bundled(day, -20, camera=LowLightCamera(highlight_gain=x, bloom=0), **options) for x in (0, 5))
    assert crop(plain, CAR[1:5]).max() > 160 and np.array_equal(plain[160:], amplified[160:])
    assert (np.int16(amplified) - plain).max() > 20


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"boxes": [(10, 10, 20, 20)]}, r"must be \(category, left"),
        ({"boxes": [(2, 10, 10, 20, 20)]}, "must be names"),
        ({"boxes": [("car", 30, 10, 20, 20)]}, "left <= right"),
        ({"boxes": [("car", 0.1, 0.1, 0.5, 0.5)]}, "not in fractions"),
        ({"boxes": [("car", 0, 0, float("nan"), 9)]}, "finite"),
        ({"boxes": [CAR] * 2001}, "up to 2000"),
        ({"boxes": np.zeros((1, 4))}, "boxes must be a list"),
        ({"detect": ["boat"]}, "not 'boat'"),
    ],
)
def test_invalid_boxes_are_named(bundled, options, cause):
    with pytest.raises(HeliosError, match=cause):
        bundled(make_day(), -20, **options)


def test_boxes_are_refused_without_an_object_stage(relighter):
    with pytest.raises(HeliosError, match="objects=True"):
        relighter(make_day(), -20, boxes=[CAR])


def test_bundled_detector_finds_most_large_vehicles_in_held_out_days(stage, real_data):
    frames = json.loads((real_data / "bdd100k-val" / "labels.json").read_text())
    overlaps = []
    for frame in [x for x in frames if (real_data / "bdd100k-val" / "day" / x["name"]).exists()][:30]:
        image = np.asarray(Image.open(real_data / "bdd100k-val" / "day" / frame["name"]))
        cars = [
            [x["box2d"][key] for key in ("x1", "y1", "x2", "y2")] for x in frame["labels"] if x["category"] == "car"
        ]
        truth = np.reshape([box for box in cars if box[3] - box[1] >= 30], (-1, 4))
        found = [
            x[1:5] for x in stage.find_objects(image, ObjectRequest()).detected if match_class(x.category) == VEHICLE
        ]
        overlaps += compute_iou(truth, np.reshape(found, (-1, 4))).max(1, initial=0).tolist()
    assert len(overlaps) > 50 and np.mean(np.greater(overlaps, 0.5)) > 0.6
