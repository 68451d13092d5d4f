"""Reading ARFF files: header, then scan, then rows, which reader matches by name."""
