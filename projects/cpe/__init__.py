"""Object detectors trained from image tags alone."""
