"""Models for ONNX Runtime. These modules need the extra `onnx`."""
