"""The worker: `manager.serve` runs a TaskManager, with a PartitionTask for each assigned partition."""
