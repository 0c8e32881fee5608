"""The only package that imports aiokafka. Its version is pinned, because this code uses its internals."""
