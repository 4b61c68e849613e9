"""ONNX graphs: tracing, narrowing to float32, joining and quantising. They know nothing of runs."""
