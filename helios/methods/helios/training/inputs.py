"""What a run reads from outside its directory: the frames, the teacher and the base model."""

from dataclasses import dataclass
from functools import cached_property

from helios.core.files import hash_values
from helios.methods.helios.training.config import TrainingConfig
from helios.methods.helios.training.samples import DatasetScan, Sample
from helios.methods.helios.training.teacher import Teacher, build_teacher, download_model, hash_model


@dataclass
class TrainingInputs:
    config: TrainingConfig
    scan: DatasetScan
    validation_samples: list[Sample]

    def build_teacher(self) -> Teacher:
        """Return a new teacher, so that its weights are freed when its phase ends."""
        phases = [p for p in self.config.albedo.values() if p.kind == "label" and p.by == "teacher"]
        images = [s.image for s in self.scan.samples if any(phase.includes(s.daylight) for phase in phases)]
        return build_teacher(self.config.teacher, images)

    @cached_property
    def base_fingerprint(self) -> str:
        """The hash of the base model's weights, or "" without one."""
        base = self.config.model.base
        return hash_model(download_model("the base model", base)) if base else ""

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the frames, the teacher or the base model."""
        others = self.build_teacher().fingerprint, self.base_fingerprint
        return hash_values(self.scan.fingerprint, *others) if any(others) else self.scan.fingerprint
