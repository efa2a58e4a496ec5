"""Readers of surface maps, meshes and annotations."""
