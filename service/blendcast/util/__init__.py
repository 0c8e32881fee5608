"""Small utilities that depend on nothing else in Blendcast."""
