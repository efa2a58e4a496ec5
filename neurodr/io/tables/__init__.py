"""Readers of clinical tables."""
