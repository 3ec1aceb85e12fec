"""Cutting a part out of a model, and joining two models."""
