"""The backward pass as a graph, and a small training loop on it."""
