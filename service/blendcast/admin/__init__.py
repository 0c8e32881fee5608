"""What an operator's commands do on Kafka. Only `control` and `repartition` write anything."""
