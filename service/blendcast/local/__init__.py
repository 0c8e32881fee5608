"""Real Kafka and Prometheus on this machine, for the demo, the tests and the benchmarks."""
