"""The public signatures and their documentation. Each passes its arguments to the package of its command."""
