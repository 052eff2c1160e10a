"""Row selection, train/test splits and the seeded random streams behind them."""
