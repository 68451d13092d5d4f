"""Reading rows of features and their labels from files."""
