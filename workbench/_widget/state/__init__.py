"""All that the workbench knows and does, in plain Python: no widget and no thread."""
