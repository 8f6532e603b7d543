"""Running trials on Ray: sessions, workers and Tune."""
