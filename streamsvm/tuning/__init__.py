"""Choosing settings by cross-validation, with all folds and settings in the same passes."""
