"""The object network: from an object's crop to the parameters of `helios.methods.objects.rendering`."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from helios.methods.objects.config import NetworkConfig
from helios.methods.objects.crops import (
    CONDITION_SIZE,
    CROP_SIZE,
    NOISE_SIZE,
    OFFSET_COLUMN,
    SIGN,
    SIGNAL,
    VEHICLE,
    make_crop_axis,
)
from helios.methods.objects.lamp_states import LampStateClassifier, add_lamp_states, find_lenses
from helios.methods.objects.rendering import MAP_SIZE, compute_map_weights

# A vehicle has two tail lights, two headlights, a high brake light and a plate. A signal has the first lamp alone.
LAMP_COUNT = 6
LAMP_POSITIONS = ((-0.65, -0.05), (0.65, -0.05), (-0.6, 0.15), (0.6, 0.15), (0, -0.75), (0, 0.15))
MAX_FACE_ASPECT = 1.3  # of a vehicle's front or rear: a wider box also shows its side
LAMP_SIZES = (1, 1, 1, 1, 0.65, 0.5)  # a factor on the radii
LAMP_LOGITS = (1.5, 1.5, 1.5, 1.5, -2, -2)
MIN_LAMP_GATES = (0.3, 0.3, 0.1, 0.1, 0, 0)  # a lamp that is switched off entirely has no gradient to come back on
BRAKE_LIGHT_STRENGTH = 4  # relative to a tail light
REFLECTOR_STRENGTH = 0.03  # of the tail lights and the plate of a vehicle whose lamps are off
PALETTE = ((1, 0.9, 0.78), (1, 0.035, 0.025), (1, 0.36, 0.03), (0.025, 1, 0.6))  # linear RGB, by signal state
LAMP_COLORS = (1, 1, 0, 0, 1, 0)  # indices of `PALETTE`

# Each lamp is five Gaussians: its core, two halos, its light through a red lens, and its reflection on the road.
GAUSSIAN_COUNT = 5
LOG_PEAKS = (3.0, -0.8, -3.2, 1.6, -5.5)
MAX_RED_PEAKS = (80, 1.5, 0.08, 14, 0.05)  # of a vehicle seen from behind: more hides it in glare
MIN_RADII, MAX_RADII = (0.035, 0.08, 0.22, 0.15, 0.1), (0.2, 0.4, 0.75, 0.25, 0.4)  # of the box's mean half side
MAX_PIXEL_RADII = (1.6, 2.6, 6, 100, 5)  # in the thumbnail: glare does not grow with the object
REFLECTION_ROW, REFLECTION_LENGTH = 1.45, 0.3  # in box coordinates
MAX_NIGHT_LEVEL = 0.3  # a twilight crop is dimmed to this mean, since training has nights alone


class ObjectLight(NamedTuple):
    """The arguments of `shade_object` and of `render_emission`."""

    maps: Tensor
    guides: Tensor
    colors: Tensor
    gaussians: Tensor


def build_convolution(in_channels: int, out_channels: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(in_channels, out_channels, 2 + stride, stride, 1)
    nn.init.kaiming_uniform_(convolution.weight, 0.2)
    return nn.Sequential(convolution, nn.LeakyReLU(0.2))


def normalize_crop(image: Tensor) -> Tensor:
    """Give dark values more of the range."""
    return 4 * (image + 0.02).sqrt() - 1.6


def make_coordinates(size: int) -> Tensor:
    """Return the box coordinates (2, `size`, `size`) of a crop's samples."""
    axis = torch.from_numpy(make_crop_axis(size)).float()
    return torch.stack(torch.meshgrid(axis, axis, indexing="xy"))


def share_within_pairs(values: Tensor, is_vehicle: Tensor) -> Tensor:
    """Give both tail lights, and both headlights, the mean of their `values` (N, LAMP_COUNT, C)."""
    return values + is_vehicle * (values[:, [1, 0, 3, 2, 4, 5]] - values) / 2


def smooth_maps(maps: Tensor, sizes: Tensor) -> Tensor:
    """Blur the `maps` of large objects. What passes for texture in a crop is a blotch at full size."""
    nodes = torch.arange(MAP_SIZE, device=maps.device).float()
    deviation = (sizes.amin(1) / 10).clamp(0.3, 1.8)[:, None, None, None]  # in nodes
    weights = (-0.5 * ((nodes[:, None] - nodes) / deviation).square()).clamp(min=-30).softmax(3)
    return weights @ maps @ weights.transpose(2, 3)


def limit_softly(x: Tensor, limit: float) -> Tensor:
    return limit * (x / limit).tanh()


class ObjectNetwork(nn.Module):
    """A small U-Net with a fully connected bottleneck, which gives smooth maps and a few parametric lamps."""

    coordinates: Tensor
    map_coordinates: Tensor

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        width = config.width
        self.register_buffer("coordinates", make_coordinates(CROP_SIZE), persistent=False)
        self.register_buffer("map_coordinates", make_coordinates(MAP_SIZE), persistent=False)
        self.classifier = LampStateClassifier(2 * width)
        self.fine = build_convolution(10, width, 2)
        self.middle = build_convolution(width, 2 * width, 2)
        self.coarse = nn.Sequential(build_convolution(2 * width, 2 * width, 2), nn.Flatten())
        self.context = nn.Linear(32 * width, 6 * width)
        self.embedding = nn.Sequential(nn.Linear(CONDITION_SIZE + NOISE_SIZE - 5, 6 * width), nn.LeakyReLU(0.2))
        self.modulation = nn.Linear(6 * width, 2 * width)
        self.mixer = nn.Sequential(nn.LeakyReLU(0.2), nn.Linear(6 * width, 6 * width), nn.LeakyReLU(0.2))
        self.spread = nn.Sequential(nn.Linear(6 * width, 32 * width), nn.Unflatten(1, (width // 2, 8, 8)))
        self.up = nn.Sequential(
            build_convolution(2 * width + width // 2, 2 * width), nn.Conv2d(2 * width, 4 * width, 1), nn.PixelShuffle(2)
        )
        self.map_head = nn.Sequential(build_convolution(width, width), nn.Conv2d(width, 6 + LAMP_COUNT, 1))
        self.vector_sizes = [12, 6, LAMP_COUNT * (5 + 2 * GAUSSIAN_COUNT)]
        self.vector_head = nn.Linear(6 * width, sum(self.vector_sizes))
        self.templates = nn.Parameter(torch.zeros(4, 6, MAP_SIZE, MAP_SIZE))  # the mean maps of each class
        with torch.no_grad():
            for layer in (self.map_head[1], self.vector_head):
                for parameter in layer.parameters():
                    parameter.mul_(0.1)

    def forward(self, pixels: Tensor, sizes: Tensor, condition: Tensor, noise: Tensor) -> ObjectLight:
        """`pixels` is uint8 (N, 7, S, S): the relit scene, the day and the mask. `noise` is (N, NOISE_SIZE), normal.

        Its columns vary the lamps' power, the haze, the three lamp states, and then whatever the network learns.
        """
        return self.predict_light(pixels, sizes, self.complete_condition(pixels, sizes, condition, noise), noise)

    def complete_condition(self, pixels: Tensor, sizes: Tensor, condition: Tensor, noise: Tensor) -> Tensor:
        _, day, others = (pixels / 255).split(3, 1)
        return add_lamp_states(condition, self.classifier.draw_states(day, others, sizes, condition, noise[:, 2:5]))

    def predict_light(self, pixels: Tensor, sizes: Tensor, condition: Tensor, noise: Tensor) -> ObjectLight:
        night, day, others = (pixels / 255).split(3, 1)
        ambient = night.mean((2, 3))
        night = night / (ambient.mean(1) / MAX_NIGHT_LEVEL).clamp(min=1)[:, None, None, None]
        redness, is_distinct = find_lenses(day, others)
        coordinates = self.coordinates.expand(pixels.shape[0], -1, -1, -1)
        inputs = torch.cat([normalize_crop(night), 4 * day - 1.6, 2 * others, 3 * redness, coordinates], 1)
        embedding = self.embedding(torch.cat([2 * condition, noise[:, 5:]], 1))
        fine = self.fine(inputs.contiguous(memory_format=torch.channels_last))
        middle = self.middle(fine) * (1 + self.modulation(embedding)[..., None, None])
        style = self.mixer(self.context(self.coarse(middle)) + embedding)
        maps = self.map_head(fine + self.up(torch.cat([middle, self.spread(style)], 1))).float()
        guides, tints, lamps = self.vector_head(style).float().split(self.vector_sizes, 1)

        logits = maps[:, :6] + 4 * (condition[:, :4] @ self.templates.flatten(1)).view(-1, 6, MAP_SIZE, MAP_SIZE)
        gain, frontal, fill = logits.unflatten(1, (2, 3)).unbind(2)
        changes = [limit_softly(gain, 3.5).exp() - 1, (2 * frontal - 5).sigmoid(), 4 * (2 * fill - 3).sigmoid()]
        guides = 4 * guides.view(-1, 3, 4) + guides.new_tensor([[2, 4, 2, -4], [2, 4, 2, -4], [5, 10, 5, -4]])
        tints = (0.35 * tints.view(-1, 2, 3).tanh()).exp()
        colors = tints * torch.stack([torch.ones_like(ambient), ambient.square() + 2e-4], 1)

        centers = self.locate_lamps(maps[:, 6:], F.avg_pool2d(redness, 2), sizes, condition)
        left, right = (compute_map_weights(centers[..., index]) for index in (1, 0))
        local = F.avg_pool2d(torch.cat([others, redness], 1), 2)
        occlusion, local_redness = ((left[:, None] @ local) * right[:, None]).sum(3).unbind(1)
        trust = compute_position_trust(local_redness, redness, sizes, condition)
        strength = (1 - occlusion).square() * (0.5 * noise[:, :1]).exp()
        lamps = share_within_pairs(
            lamps.view(-1, LAMP_COUNT, 5 + 2 * GAUSSIAN_COUNT), condition[:, VEHICLE, None, None]
        )
        gaussians = build_gaussians(lamps, centers, strength, (0.35 * noise[:, 1]).exp(), sizes, condition)
        trust = trust[..., None, None].expand(-1, -1, GAUSSIAN_COUNT, 3).flatten(1, 2)  # lenses need none
        geometry, peaks, lens_peaks = gaussians.split([4, 3, 1], 2)
        gaussians = torch.cat([geometry, peaks * trust, lens_peaks * is_distinct[:, None, None]], 2)
        is_beside_sign = condition[:, SIGN, None, None, None] * (self.map_coordinates.abs().amax(0) > 0.8)
        maps = smooth_maps(torch.stack(changes, 2).flatten(1, 2), sizes)
        maps = maps - is_beside_sign * maps.relu()  # or the sky around a sign would be lit
        return ObjectLight(maps, guides, colors, gaussians)

    def locate_lamps(self, logits: Tensor, redness: Tensor, sizes: Tensor, condition: Tensor) -> Tensor:
        """Return the centers (N, LAMP_COUNT, 2), inside the box: the soft argmax of `logits` and of a prior."""
        is_vehicle = condition[:, VEHICLE, None, None]
        _, red, _, green = (condition[:, 4:8] * condition[:, SIGNAL, None]).unbind(1)
        signal_position = torch.stack([torch.zeros_like(red), 0.3 * (green - red)], 1)[:, None]
        face = (MAX_FACE_ASPECT * sizes[:, 1:] / sizes[:, :1]).clamp(max=1)  # its width, as a fraction of the box's
        side = (8 * condition[:, OFFSET_COLUMN, None]).tanh()  # the nearer end is toward the frame's side
        columns, rows = logits.new_tensor(LAMP_POSITIONS).T
        positions = torch.stack([side * (1 - face) + face * columns, rows + 0 * face], 2)
        anchors = is_vehicle * positions + signal_position
        grid = self.map_coordinates.flatten(1)
        prior = -10 * (grid - anchors[..., None]).square().sum(2) - 30 * (grid.abs().amax(0) > 1)
        is_red = is_vehicle * (logits.new_tensor(LAMP_COLORS)[:, None] == 1) + red[:, None, None]
        centers = (logits.flatten(2).tanh() + prior + 6 * is_red * redness.flatten(2)).softmax(2) @ grid.T
        return torch.cat([centers[..., :1], share_within_pairs(centers[..., 1:], is_vehicle)], 2)


def compute_position_trust(local_redness: Tensor, lenses: Tensor, sizes: Tensor, condition: Tensor) -> Tensor:
    """Return a factor (N, LAMP_COUNT) that removes a near vehicle's lamps where a wrong position would show.

    A lamp on a red lens stays. Any other goes if the vehicle is at the frame's side, and a red one also goes if the
    vehicle shows lenses elsewhere or is seen in profile. The plate's always goes: shading lights the real one.
    """
    is_near = condition[:, VEHICLE, None] * (sizes[:, 1:] / 14 - 1.3).clamp(0, 1)
    is_at_side = (5 * condition[:, OFFSET_COLUMN, None].abs() - 4.5).clamp(0, 1)
    is_in_profile = (3 * sizes[:, :1] / sizes[:, 1:] - 4.5).clamp(0, 1)
    has_lenses = (lenses.sum((2, 3)) / 3).clamp(max=1)
    is_red = sizes.new_tensor(LAMP_COLORS) == 1
    doubt = torch.maximum(is_at_side, is_red * torch.maximum(has_lenses, is_in_profile))
    doubt = torch.maximum(doubt, sizes.new_tensor([0] * (LAMP_COUNT - 1) + [1]))
    return 1 - is_near * doubt * (1 - is_red * (12 * local_redness).clamp(max=1))


def build_gaussians(
    lamps: Tensor, centers: Tensor, strength: Tensor, haze: Tensor, sizes: Tensor, condition: Tensor
) -> Tensor:
    """Return (N, LAMP_COUNT × GAUSSIAN_COUNT, GAUSSIAN_SIZE) from the network's raw outputs.

    Args:
        lamps: (N, LAMP_COUNT, ·), each lamp's logit, elongation, tint, and its Gaussians' peaks and radii.
        strength: (N, LAMP_COUNT), a factor on each lamp.
        haze: (N,), a factor on the halos.
    """
    logits, elongation, tint, peaks, radii = lamps.split([1, 1, 3, GAUSSIAN_COUNT, GAUSSIAN_COUNT], 2)
    is_vehicle, is_signal = condition[:, VEHICLE, None], condition[:, SIGNAL, None]
    is_front, is_rear, is_braking = (is_vehicle * condition[:, 4:7]).split(1, 1)
    reflectors = is_rear + REFLECTOR_STRENGTH * (1 - is_front - is_rear)
    brake_lights = BRAKE_LIGHT_STRENGTH * is_braking
    switches = torch.cat(
        [*[reflectors + is_rear + brake_lights] * 2, is_front, is_front, is_braking / 2, reflectors / 2], 1
    )
    floors = lamps.new_tensor(MIN_LAMP_GATES)
    vehicle_gates = switches * (floors + (1 - floors) * (2 * logits[..., 0] + lamps.new_tensor(LAMP_LOGITS)).sigmoid())
    gates = strength * (is_vehicle * vehicle_gates + F.pad(is_signal, (0, LAMP_COUNT - 1)))
    peaks = gates[..., None] * (limit_softly(2 * peaks, 2.3) + lamps.new_tensor(LOG_PEAKS)).exp()

    palette = lamps.new_tensor(PALETTE).log()
    log_color = is_vehicle[..., None] * palette[list(LAMP_COLORS)] + (is_signal * condition[:, 4:8] @ palette)[:, None]
    color = (log_color + tint.tanh() * (0.12 - 0.2 * log_color)).exp()
    limits = lamps.new_tensor(MAX_RED_PEAKS) + 1e4 * (1 - is_rear[..., None])
    core, near_halo, far_halo, lens, reflection = (peaks / (1 + peaks / limits)).split(1, 2)
    haze = haze[:, None, None]
    lens = lens * is_vehicle[..., None] * (lamps.new_tensor(LAMP_COLORS)[:, None] == 1)
    colors = [
        F.pad(core * (color + 0.03), (0, 1)),
        F.pad(near_halo * haze * color, (0, 1)),
        F.pad(far_halo * haze * color, (0, 1)),
        F.pad(lens, (3, 0)),
        F.pad(reflection * is_vehicle[..., None] * color, (0, 1)),
    ]

    low, high = lamps.new_tensor(MIN_RADII), lamps.new_tensor(MAX_RADII)
    radii = low * ((high / low).log() * (radii - 0.5).sigmoid()).exp() * (1 + 1.5 * is_signal[..., None])
    pixel_limits = lamps.new_tensor(MAX_PIXEL_RADII) * (1 + 2 * is_signal[..., None])
    radii = torch.minimum(
        radii * lamps.new_tensor(LAMP_SIZES)[:, None],
        2 * pixel_limits / (sizes[:, 0] * sizes[:, 1]).sqrt()[:, None, None],
    )
    aspect = (sizes[:, 1] / sizes[:, 0]).sqrt()[:, None, None]  # makes a lamp round in pixels
    stretch = aspect * (0.4 * is_vehicle[..., None] * elongation.sigmoid() * lamps.new_tensor([1, 0.4, 0, 1, 0])).exp()
    is_reflection = lamps.new_tensor([0, 0, 0, 0, 1]) == 1
    columns, rows = (centers[..., index, None].expand(-1, -1, GAUSSIAN_COUNT) for index in (0, 1))
    geometry = [
        columns,
        torch.where(is_reflection, REFLECTION_ROW, rows),
        radii * stretch,
        torch.where(is_reflection, REFLECTION_LENGTH, radii / stretch),
    ]
    return torch.cat([torch.stack(geometry, 3), torch.stack(colors, 2)], 3).flatten(1, 2)
