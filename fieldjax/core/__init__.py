"""What every layer shares: padding and chunks, devices, statuses, numerics."""
