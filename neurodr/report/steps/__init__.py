"""The sentences that describe each recorded step, with one module for each area."""
