"""Quality control: what no disease can cause is missing or excluded, and the rest is used."""
