"""A model as ONNX graphs, with a script that runs them without PyTorch."""
