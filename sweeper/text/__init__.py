"""Numbers, sentences and tables for people."""
