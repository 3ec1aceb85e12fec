import os

# Set before anything imports onnxruntime, which otherwise sends telemetry.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Test workers run side by side, and BLAS threads would only fight over the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
