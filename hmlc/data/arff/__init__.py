"""ARFF as Clus, Weka, MEKA and Mulan write it: the header, the rows, and which attributes are labels."""
