"""The torch building blocks that the networks share. Only the fitting processes import them."""
