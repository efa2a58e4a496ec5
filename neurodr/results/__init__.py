"""The run's directory and the model file."""
