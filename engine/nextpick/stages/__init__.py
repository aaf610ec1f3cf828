"""What `train` and `index` share: the workspace, the stage runner and the clean-up."""
