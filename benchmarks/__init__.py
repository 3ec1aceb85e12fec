"""Speed, memory and size, each measured beside a peer in the same run. See docs/benchmarks.md."""

import os

# Set before numpy and onnxruntime are imported, here or in a child process.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
