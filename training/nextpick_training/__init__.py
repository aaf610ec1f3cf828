"""Reading files, fitting models, tuning and evaluation."""
