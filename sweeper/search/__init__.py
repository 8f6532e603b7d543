"""What to try next. It imports no Ray."""
