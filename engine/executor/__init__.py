"""Runs graphs: tuned numpy kernels where the time goes, `onnx.reference` for the rest."""
