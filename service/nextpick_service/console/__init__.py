"""The web console: static pages, and the private routes that only they use."""
