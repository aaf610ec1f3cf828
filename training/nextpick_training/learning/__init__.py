"""What the neural paths share: samplers, the loss, the loop, validation and export."""
