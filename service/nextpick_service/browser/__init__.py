"""The script that a site's pages load: its source, and the route that serves it."""
