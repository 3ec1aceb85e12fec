"""The workbench widget: its state, the panels that show it, and their browser code."""
