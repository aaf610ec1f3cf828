"""Fitting one recall path: the training loop, validation, export and the search for options."""
