"""One reader for each file format, chosen by a file's content."""
