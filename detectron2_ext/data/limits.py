"""Sizes past which input is refused at once, rather than left to exhaust memory."""

MAX_PIXELS = 250_000_000  # per image; the largest phone cameras give 200 million
MAX_PROPOSALS = 100_000  # per image; Selective Search's "quality" mode gives about 10,000
MAX_CLASSES = 25_000  # all of ImageNet has about 22,000
