"""Runs a table or a recording without a broker, and scores the blends against the baselines."""
