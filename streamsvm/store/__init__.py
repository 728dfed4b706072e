"""Stores: their manifest, their files, and the conversion that writes them."""
