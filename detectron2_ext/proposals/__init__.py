"""Box proposals: the store, importers and Selective Search."""
