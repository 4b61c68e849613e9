"""`fastood export`: a detector as one ONNX file. Only this folder needs the extra `onnx`."""
