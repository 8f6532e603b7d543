"""Statistics, as pure functions of a sweep's records."""
