import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchmetrics.classification import MulticlassJaccardIndex
from torchmetrics.image.kid import poly_mmd

from helios.data.boxes import Box, LabeledObject
from helios.data.formats.coco import Coco
from helios.data.formats.scalabel import Scalabel
from helios.data.manifest import ManifestRow
from helios.evaluation import bootstrap, metrics, scoring
from helios.evaluation.extractors import Detr
from helios.evaluation.frame_metrics import GroundTruth, match_detections
from helios.media.images import DecodedImage


def sample_gaussian(count, size, seed):
    return torch.randn(count, size, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


@pytest.mark.parametrize(("count", "size"), [(200, 5), (6, 40)])
def test_frechet_distance_matches_closed_form(count, size):
    x = sample_gaussian(count, size, 0)
    x -= x.mean(0)
    # Scaling by 3 and shifting by 2 give |shift|² + (3 − 1)² trace(covariance).
    assert metrics.frechet_distance(x, 3 * x + 2) == pytest.approx(4 * size + 4 * x.var(0).sum().item())


def test_kernel_distance_matches_torchmetrics():
    x, y = sample_gaussian(30, 8, 0), sample_gaussian(30, 8, 1) + 0.5
    assert metrics.kernel_distance(x, y) == pytest.approx(poly_mmd(x, y).item())


def test_kernel_distance_is_independent_of_block_size(monkeypatch):
    x, y = sample_gaussian(600, 8, 0), sample_gaussian(450, 8, 1) + 1
    expected = metrics.kernel_distance(x, y).item()
    monkeypatch.setattr(metrics, "KERNEL_BLOCK_SIZE", 100)
    assert metrics.kernel_distance(x, y) == pytest.approx(expected, rel=0.03)


def test_kernel_distance_ignores_frames_with_zero_weight():
    x, y, weights = sample_gaussian(9, 4, 0), sample_gaussian(9, 4, 1), torch.tensor([[0.0] * 3 + [1] * 6])
    assert metrics.kernel_distance(x, y, (weights, weights)) == pytest.approx(
        metrics.kernel_distance(x[3:], y[3:]).item()
    )


def test_gap_closed_is_zero_for_a_copy_and_one_for_real_frames():
    source, target = sample_gaussian(300, 8, 0) + 2, sample_gaussian(300, 8, 1)
    assert metrics.gap_closed(source, source, target) == 0
    assert metrics.gap_closed(source, sample_gaussian(300, 8, 2), target) == pytest.approx(1, abs=0.01)


def test_structure_distance_depends_only_on_token_similarities():
    orthogonal, identical = torch.eye(2), torch.ones(2, 2)
    assert metrics.structure_distance(orthogonal, identical) == pytest.approx(50)  # two of four similarities move by 1
    assert metrics.structure_distance(orthogonal, -3 * orthogonal.flip(1)) == 0


def test_clip_score_is_cosine_similarity():
    assert metrics.clip_score(torch.tensor([[3.0, 4]]), torch.tensor([2.0, 0])).item() == pytest.approx(0.6)


def test_mean_iou_matches_known_value():
    confusion = metrics.confusion_matrix(torch.tensor([0, 0, 0, 1, 255]), torch.tensor([0, 0, 1, 1, 2]), 3)
    assert confusion.tolist() == [[2, 1, 0], [0, 1, 0], [0, 0, 0]]
    assert metrics.mean_iou(confusion).item() == pytest.approx((2 / 3 + 1 / 2) / 2)


@given(st.lists(st.tuples(st.sampled_from([0, 1, 2, 255]), st.integers(0, 3)), max_size=30))
def test_mean_iou_matches_torchmetrics(pixels):
    truth, predicted = torch.tensor([(0, 0), *pixels]).T
    expected = MulticlassJaccardIndex(19, ignore_index=255)(predicted, truth).item()
    assert metrics.mean_iou(metrics.confusion_matrix(truth, predicted, 19)).item() == pytest.approx(expected)


def test_match_detections_matches_each_box_once_within_its_class():
    truth = torch.tensor([[0, 0.1, 0.1, 0.3, 0.3], [0, 0.6, 0.6, 0.9, 0.9]])
    detections = torch.tensor(
        [
            [0, 0.8, 0.1, 0.1, 0.3, 0.3],  # a duplicate
            [0, 0.9, 0.1, 0.1, 0.3, 0.32],
            [1, 0.95, 0.6, 0.6, 0.9, 0.9],  # another class
            [0, 0.7, 0.6, 0.6, 0.9, 0.74],  # IoU 0.47
            [0, 0.6, 0.6, 0.6, 0.9, 0.76],  # IoU 0.53
        ]
    )
    classes, scores, hits, _ = match_detections(detections, truth, truth[:0]).T
    assert hits.tolist() == [0, 1, 0, 0, 1]
    assert metrics.average_precision(scores[classes == 0], hits[classes == 0], 2) == pytest.approx((1 + 2 / 4) / 2)
    assert match_detections(detections[:0], truth, truth[:0]).shape == (0, 4)
    assert not match_detections(detections, truth[:0], truth[:0])[:, 2].any()


def test_bootstrap_mean_spans_two_standard_errors_despite_duplicates():
    values = sample_gaussian(100, 1, 0).float().flatten()
    for copies in (1, 9):
        weights = bootstrap.sample_weights([str(index) for index in range(100)] * copies, seed=0)
        result = bootstrap.bootstrap_mean("mean", values.repeat(copies), weights)
        assert result.high - result.low == pytest.approx(2 * 1.96 * values.std().item() / math.sqrt(100), rel=0.2)


@pytest.mark.parametrize(("count", "inflated"), [(12, True), (100, False)])
def test_bootstrap_frechet_flags_small_samples_as_inflated(count, inflated):
    weights = bootstrap.sample_weights([str(index) for index in range(count)], seed=0)
    result = scoring.bootstrap_frechet(
        "FD", sample_gaussian(count, 8, 0), sample_gaussian(count, 8, 1), (weights, weights)
    )
    assert result.inflated == inflated


def test_frechet_interval_has_the_width_of_the_sampling_distribution():
    def sample_pair(seed):
        return sample_gaussian(150, 3, seed), sample_gaussian(150, 3, seed + 1000) + 1

    distances = torch.tensor([metrics.frechet_distance(*sample_pair(seed)) for seed in range(300)])
    weights = tuple(bootstrap.sample_weights([str(index) for index in range(150)], seed) for seed in (0, 1))
    result = scoring.bootstrap_frechet("FD", *sample_pair(0), weights)
    assert result.value == pytest.approx(distances[0].item())
    assert result.high - result.low == pytest.approx(2 * 1.96 * distances.std().item(), rel=0.25)
    assert result.low < 3 < result.high  # the population's distance is |shift|²


@pytest.mark.parametrize(
    "region",
    [
        {"category": "car", "attributes": {"crowd": True}},
        {"category": "other vehicle"},
        {"category_id": "car", "iscrowd": 1},
    ],
)
def test_match_detections_skips_detections_in_ignore_regions(region):
    parser = Coco() if "iscrowd" in region else Scalabel()
    item = parser.parse_object(region | {"bbox": [0, 0, 50, 100], "box2d": {"x1": 0, "y1": 0, "x2": 50, "y2": 100}})
    objects = [item, LabeledObject(Box("car", 10, 10, 30, 30))]
    truth = GroundTruth.load(
        ManifestRow(None, 0, "", "", "val"), DecodedImage.of(Image.new("RGB", (100, 100))), objects
    )
    car, bus = Detr.CLASSES.index("car"), Detr.CLASSES.index("bus")
    detections = torch.tensor(
        [
            [car, 0.9, 0.1, 0.1, 0.3, 0.3],  # a labeled car in the region
            [car, 0.8, 0.1, 0.6, 0.2, 0.7],  # ignored
            [bus, 0.7, 0.1, 0.6, 0.2, 0.7],
            [car, 0.6, 0.45, 0.6, 0.7, 0.7],  # mostly outside
        ]
    )
    _, scores, hits, _ = match_detections(detections, truth.boxes, truth.ignored).T
    assert len(truth.boxes) == 1 and scores.tolist() == pytest.approx([0.9, 0.7, 0.6]) and hits.tolist() == [1, 0, 0]
