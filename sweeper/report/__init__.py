"""A sweep as one HTML page, with its charts."""
