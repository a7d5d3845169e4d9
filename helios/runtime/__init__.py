"""The backends of `Relighter`: generated graphs on ONNX Runtime, which need no import of torch, and torch itself."""
