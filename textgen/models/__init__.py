"""The recurrent network, the counting baseline and the checkpoint file."""
