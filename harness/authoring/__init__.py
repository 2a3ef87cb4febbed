"""Making and refreshing cases: `add`, `record` and `sweep`."""
