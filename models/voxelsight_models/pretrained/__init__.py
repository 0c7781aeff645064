"""Published networks: fetching their weights, and using them frozen."""
