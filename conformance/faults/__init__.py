"""Mixed work against a real server, with faults, and a check after each. See docs/faults.md."""
