"""What a monitor asks of the store: whether it can be used, and how much work is waiting."""
