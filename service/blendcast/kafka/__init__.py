"""Topics, stored state and takeover. docs/guarantees.md explains the design."""
