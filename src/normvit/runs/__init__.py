"""What a run writes: its folder, checkpoints, saved model and model card."""
