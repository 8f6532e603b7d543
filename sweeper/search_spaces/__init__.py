"""The shipped sweeps, installed as `sweeper.search_spaces`."""
