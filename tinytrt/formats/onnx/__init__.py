"""ONNX models, built on the frontend. `module` is the way in, and `run` the main loop."""
