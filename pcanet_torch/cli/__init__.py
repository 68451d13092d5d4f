"""The `pcanet` command. Under torchrun every rank runs it, and rank 0 prints and writes."""
