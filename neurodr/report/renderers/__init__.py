"""Renderers of maps, one for each kind of space."""
