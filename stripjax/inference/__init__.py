"""Model files and the Detector."""

OUTPUTS = ("json", "coco", "csv", "pictures")  # what `predict` can save
