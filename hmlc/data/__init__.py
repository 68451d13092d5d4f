"""Tables and ARFF files as tensors: each format gives a `Sheet`, whose columns become features and labels."""
