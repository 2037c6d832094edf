"""From files and names to token ids and batches."""
