"""--stratify: sampling units so that a split gets the same fraction of every class. `sampler` is the entry point."""
