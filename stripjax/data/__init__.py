"""Annotations, images, splits, augmentation and the two input pipelines."""

MIN_TILE = 32  # the shortest side that a tile can be given, in pixels

# What the `data` keys and their flags accept. The first is the default.
DATA_CHOICES = {
    "format": ("auto", "voc", "yolo", "coco", "labelme", "cvat", "tfds"),
    "unlabelled": ("skip", "clean"),
    "difficult": ("auto", "score", "ignore"),
    "similar_classes": ("refuse", "allow"),
}
