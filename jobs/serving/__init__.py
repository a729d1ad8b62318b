"""What a model gives its users: top lists, scores and ONNX."""
