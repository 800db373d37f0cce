"""The probes behind test_limits.py: one for each row of docs/limits.md."""
