"""Outcomes and maps derived from a subject's visits."""
