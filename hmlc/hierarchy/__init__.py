"""Label hierarchies: the graph, its files, and rules between labels."""
