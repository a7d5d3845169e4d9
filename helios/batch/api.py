"""The Python equivalent of `helios-relight`."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from helios.batch.altitudes import AltitudeRange
from helios.batch.frame_processor import FrameProcessor
from helios.batch.object_requests import RequestBuilder, load_detector
from helios.batch.options import BatchOptions
from helios.batch.plan import Plan, make_plan
from helios.batch.process_group import ProcessGroup
from helios.batch.runner import run_plan
from helios.batch.settings import read_stored_settings
from helios.batch.summary import RunSummary
from helios.camera import resolve_camera
from helios.core.errors import HeliosError
from helios.core.files import hash_files
from helios.media.images import load_binary_mask
from helios.media.inputs import list_image_files
from helios.methods.helios.variation import ReferenceLight
from helios.models.directory import DESCRIPTORS_NAME
from helios.relighter import Relighter


def load_relighter(options: BatchOptions, device: str | None) -> Relighter:
    """Return the models that `options` name."""
    relighter = Relighter(options.model, device, options.objects != "none" and options.objects)
    if not relighter.object_stage and (options.class_map or options.detector not in ("bundled", "none")):
        raise HeliosError("--detector and --map need the object stage: pass --objects bundled")
    return relighter


def describe_object_settings(relighter: Relighter, plan: Plan) -> dict[str, object]:
    """Return the settings that the objects' light depends on, and note results that were made before they existed."""
    stage, stored = relighter.object_stage, read_stored_settings(plan.output)
    if stage and stored and "objects" not in stored:
        plan.summary.notes.append("the results of an earlier release are kept: only new ones have their objects lit")
    detection = plan.options.model_dump(mode="json", include={"detector", "classes", "class_map"})
    return detection | {"objects": stage and stage.steps.weights_hash}


def build_call_options(
    relighter: Relighter, options: BatchOptions, variety: float, ranges: list[AltitudeRange]
) -> dict[str, Any]:
    """Return the relighter's keyword arguments. `variety` is the default, which a model need not support."""
    altitudes = [altitude for sun in ranges for altitude in sun]
    reference = options.reference and relighter.measure_light(options.reference).resolve_time_of_day(altitudes)
    supported = variety and variety * relighter.resolve_variety(None)
    return options.model_dump(include={"seed", "lights"}) | {
        "headlamps": options.headlamps is not False,
        "steps": relighter.resolve_num_inference_steps(options.steps),
        "variety": supported if options.variety is None else relighter.resolve_variety(options.variety),
        "reference": reference,
        "camera": resolve_camera(options.camera),
    }


def resume_reference(reference: ReferenceLight, output: Path | None, settings: dict[str, object]) -> ReferenceLight:
    """Return `reference` for the time of day that `output` was started with. If none is stored, brightness chose it."""
    stored = read_stored_settings(output)
    if any(stored.get(key) != settings[key] for key in ("reference", "sun")):
        return reference
    return replace(reference, time_of_day=stored.get("reference_time_of_day")).resolve_time_of_day([])


def execute_plan(
    plan: Plan, on_error: Callable[[str], object], loading: Callable[[], AbstractContextManager] = nullcontext
) -> RunSummary:
    """Load the model within `loading()`, and write the outputs of `plan`. `on_error` receives each later failure."""
    if not plan.jobs:
        return plan.summary
    with loading():
        options, group = plan.options, ProcessGroup()
        relighter = load_relighter(options, group.choose_device(options.device))
        detector = load_detector(options, relighter.device_name)
    call_options = build_call_options(relighter, options, plan.variety, plan.ranges)
    steady, camera = 1.0 if options.steady is None else options.steady, call_options.pop("camera")
    keep = load_binary_mask(options.keep) if options.keep else None
    processor = FrameProcessor(
        relighter, call_options, RequestBuilder(plan, call_options["variety"], detector), keep, steady, camera
    )
    settings: dict[str, object] = call_options | options.model_dump(include={"ramp", "only", "per_frame", "combine"})
    settings |= {"sun": [sun.name for sun in plan.ranges], "weights": relighter.weights_sha256, "steady": steady}
    settings |= {"steady_stills": bool(options.steady), "keep": options.keep and hash_files([options.keep])}
    settings |= {"variety": plan.variety, "camera": camera and camera.model_dump()}
    settings |= describe_object_settings(relighter, plan)
    settings["all_splits"] = plan.all_splits
    settings["reference"] = options.reference and hash_files(list_image_files(options.reference))
    if options.reference:
        processor.options["reference"] = reference = resume_reference(call_options["reference"], plan.output, settings)
        settings["reference_time_of_day"] = reference.time_of_day
    settings["descriptors"] = hash_files([relighter.directory / DESCRIPTORS_NAME]) if call_options["variety"] else None
    return run_plan(plan, processor, settings, group, on_error)


def relight_files(
    inputs: str | PathLike[str] | Sequence[str | PathLike[str]], out: str | PathLike[str] | None = None, **options: Any
) -> RunSummary:
    """Relight images, videos, dataset directories or manifests, as `helios-relight` does.

    Args:
        inputs: One path, or several.
        out: The file for a single result, or a directory. By default, each result is written beside its source.
        options: The command's options, with underscores for hyphens. `sun` is degrees, a (first, last) range to draw
            from, or the text of `--sun`. `labels` and `frames` are lists of globs.

    Returns:
        Each input file's status, the results written, and one line in `errors` for each file that failed.

    Raises:
        HeliosError: If the options are invalid, the plan is refused, or the disk is full.
    """
    paths = [Path(path) for path in ([inputs] if isinstance(inputs, str | PathLike) else inputs)]
    plan = make_plan(paths, None if out is None else Path(out), BatchOptions.parse(options, "relight_files"))
    return execute_plan(plan, lambda message: None)
