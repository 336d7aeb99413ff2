"""capzoo."""
