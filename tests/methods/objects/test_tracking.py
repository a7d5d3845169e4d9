import numpy as np

from helios.methods.objects.boxes import ObjectBox, draw_noise, tabulate_objects
from helios.methods.objects.crops import GREEN, RED
from helios.methods.objects.tracking import ObjectTracker

FRAME = np.zeros((200, 400, 3), np.uint8)


def track_frames(frames):
    tracker = ObjectTracker()
    return [tracker.update(tabulate_objects(FRAME, boxes, {}, 1, 0, "clip")) for boxes in frames]


def make_car(frame_index):
    return ObjectBox("car", 20 + 5 * frame_index, 80, 80 + 5 * frame_index, 120)


def test_missed_detections_do_not_switch_off_or_displace_a_moving_object():
    results = track_frames([[] if index in (20, 21, 22) else [make_car(index)] for index in range(40)])
    assert all(len(x.boxes) == 1 and np.array_equal(x.noise, results[0].noise) for x in results)
    assert min(x.strengths[0] for x in results) > 0.8
    assert np.abs(results[22].boxes[0] - make_car(22)[1:5]).max() < 1


def test_object_fades_in_and_out():
    results = track_frames([[make_car(0)] if 5 <= index < 20 else [] for index in range(45)])
    strengths = [x.strengths.sum() for x in results]
    assert np.abs(np.diff(strengths)).max() < 0.2 and strengths[19] == 1 and not len(results[-1].boxes)


def test_signal_ignores_one_misread_frame_and_follows_a_real_change():
    colors = ["red"] * 5 + ["green"] + ["red"] * 5 + ["green"] * 3
    results = track_frames([[ObjectBox("traffic light", 10, 10, 20, 40, color)] for color in colors])
    assert [x.states[0] for x in results] == [RED] * 13 + [GREEN]


def test_noise_follows_a_track_id_and_otherwise_changes_smoothly_with_the_box():
    boxes = np.float32([make_car(index)[1:5] for index in (0, 0.2, 50)])
    tracked, untracked = (draw_noise(boxes, [track] * 3, 400, 0, "a") for track in ("7", None))
    assert np.array_equal(tracked[0], tracked[2])
    assert np.abs(untracked[0] - untracked[1]).max() < 0.15 and np.abs(untracked[0] - untracked[2]).max() > 1
    assert not np.allclose(draw_noise(boxes, [None] * 3, 400, 0, "b"), untracked)
