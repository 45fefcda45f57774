"""Where clients import ONNX Runtime's exceptions from."""
