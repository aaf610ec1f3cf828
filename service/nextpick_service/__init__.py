"""The HTTP service. `app.create_app` shows the layers that a request passes through."""
