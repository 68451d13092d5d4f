"""What the `hmlc` command does. Under torchrun every rank runs it, and rank 0 prints and writes."""
