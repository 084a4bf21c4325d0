"""--giant cut: dividing a giant component by a minimum hypergraph cut."""
