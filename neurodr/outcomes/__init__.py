"""The kinds of outcome, behind one protocol."""
