"""Cross-validation, accuracy metrics and hypothesis tests, for every method."""
