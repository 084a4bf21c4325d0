"""--time: assigning rows to consecutive periods."""
