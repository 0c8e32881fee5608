"""Converts files to the records of the input topic."""
