"""Faster CPU versions of ROIPool and of the fc layers. They compute what the stock operators do."""
