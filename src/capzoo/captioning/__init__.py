"""Many photos to a file or a database, the server, and the ONNX export."""
