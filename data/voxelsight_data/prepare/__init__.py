"""From what was read to a Dataset: joining, masking, pairing, cleaning and splitting."""
