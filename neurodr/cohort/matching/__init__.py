"""Matching of each scan to its subject's table rows."""
