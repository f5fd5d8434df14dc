"""What training and scoring share: batches, models, losses, metrics and model files."""
