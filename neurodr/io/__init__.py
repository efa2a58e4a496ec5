"""Readers of scans, tables, atlases and packs."""
