"""How well the search does, replayed on a table of real trials."""
