"""Rows of features in several layouts, behind the same few operations."""
