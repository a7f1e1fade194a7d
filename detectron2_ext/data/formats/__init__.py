"""One file for each format of labels: its reader and, where cpe export writes it, its writer."""
