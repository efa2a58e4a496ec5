"""Readers of regional tables."""
