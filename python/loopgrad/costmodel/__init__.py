"""Predicting which plans are fast: features, models, and transfer between targets."""
