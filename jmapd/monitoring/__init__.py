"""What the server tells its operator: metrics, health and the log."""
