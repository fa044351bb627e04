"""ONNX files as people publish them, checked against ONNX Runtime. See docs/published.md."""
