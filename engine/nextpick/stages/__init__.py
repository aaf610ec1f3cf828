"""What `train` and `index` share: their inputs, workspace, stage runner and clean-up."""
