"""The report's sections on image classifiers, a file each."""
