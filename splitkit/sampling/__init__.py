"""Random assignment of components to splits. It takes and returns arrays, and does no I/O."""
