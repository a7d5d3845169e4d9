import json
import shutil

import pytest

from helios import HeliosError
from helios.core.migrations import FORMAT_VERSIONS
from helios.core.serialization import write_versioned_json
from helios.methods.helios.model import load_model


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda directory: (directory / "model.safetensors").unlink(), "model.safetensors is missing"),
        (lambda directory: (directory / "config.json").unlink(), "no model at"),
        (lambda directory: (directory / "config.json").write_text("{"), "damaged"),
        (lambda directory: (directory / "model.safetensors").write_bytes(b"\x40" * 99), "damaged"),
        (
            lambda directory: (directory / "config.json").write_text(
                json.dumps({"format_version": FORMAT_VERSIONS["model"] + 1})
            ),
            "upgrade helios",
        ),
        (
            lambda directory: write_versioned_json(directory / "config.json", "model", model={}),
            "different architecture",
        ),
    ],
)
def test_load_model_names_a_damaged_checkpoint(model_directory, tmp_path, damage, cause):
    damage(shutil.copytree(model_directory, tmp_path / "model"))
    with pytest.raises(HeliosError, match=cause):
        load_model(tmp_path / "model")


def test_load_model_downloads_hub_names_but_not_mistyped_paths(model_directory, monkeypatch, tmp_path):
    requested = []
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda name, **_: requested.append(name) or model_directory
    )
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    assert load_model("owner/model").config.steps == (1, 4)
    with pytest.raises(HeliosError, match="no model at runs/typo"):
        load_model("runs/typo")
    assert requested == ["owner/model"]
