"""Optional features. A plain split imports none of them."""
