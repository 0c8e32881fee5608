"""The real service on a private Kafka, with generated traffic and a live view."""
