"""What is chosen before the final draws: the weighting, the rate and the loss's scale."""
