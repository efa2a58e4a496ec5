"""Readers of volumes and their atlases."""
