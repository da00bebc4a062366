"""What runs the two graphs: ONNX Runtime or TensorRT, behind one interface."""
