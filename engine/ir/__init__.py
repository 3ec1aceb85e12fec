"""The records that a graph is made of, and what ONNX says of its ops and types."""
