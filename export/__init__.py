"""From a checkpoint to an ONNX bundle, and from a bundle to TensorRT engines."""
