"""The bridge to PyTorch. It is imported only once a module has been given."""
