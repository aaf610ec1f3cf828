"""What a training run learns from: files or the live version, joined with the store."""
