"""The functions that `cpe_wsod` exports. The commands parse flags, call these and print."""
