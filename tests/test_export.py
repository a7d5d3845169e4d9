import numpy as np
import onnxruntime
import pytest
from conftest import BIN_DIRECTORY, EXAMPLE_IMAGE, invoke_cli
from PIL import Image

from helios import Relighter
from helios.cli.export import app as export


@pytest.mark.slow
def test_export_matches_torch_at_any_size(tmp_path):
    assert invoke_cli(export, "-o", tmp_path / "h.onnx").exit_code == 0
    assert [file.name for file in tmp_path.iterdir()] == ["h.onnx"]
    assert str(BIN_DIRECTORY.parent).encode() not in (tmp_path / "h.onnx").read_bytes()
    session, relighter = onnxruntime.InferenceSession(tmp_path / "h.onnx"), Relighter(device="cpu")
    relighter.graph_backend = relighter.object_stage = None
    pipeline = relighter.load_torch_backend().pipeline
    pipeline.config = pipeline.config.model_copy(update={"signals": True, "lamp_cores": True})
    for size, sun in (((1280, 720), -12), ((333, 777), 2.5), ((64, 48), 30), ((1500, 90), -90), ((1, 1), 0)):
        image = np.asarray(Image.open(EXAMPLE_IMAGE).resize(size))
        (relit,) = session.run(None, {"image": image, "altitude": np.array(sun, np.float32)})
        assert relit.dtype == np.uint8 and np.abs(np.int16(relit) - relighter(image, sun)).max() <= 2
