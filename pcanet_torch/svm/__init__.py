"""A one-against-the-rest linear SVM that solves all its classes together."""
