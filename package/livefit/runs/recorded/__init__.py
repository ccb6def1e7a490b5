"""What a run records as it trains: metrics, layers, pictures and output."""
