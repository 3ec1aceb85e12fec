"""How passes are written and run."""
