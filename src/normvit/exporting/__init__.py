"""Makes, checks and quantizes ONNX files. It needs normvit's onnx extra."""
