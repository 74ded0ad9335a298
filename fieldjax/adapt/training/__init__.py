"""The host driver of training: folds, validation episodes and stages. It prepares data in NumPy."""
