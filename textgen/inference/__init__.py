"""Use a trained model: one step at a time, sampling, beam search and scoring."""
