"""What all parts of training share: time budgets, splits, metrics and the fitting context."""
