"""Annotations, images, splits, augmentation and the two input pipelines."""

# What the `data` keys and their flags accept. The first is the default.
DATA_CHOICES = {
    "format": ("auto", "voc", "yolo", "coco", "labelme", "cvat", "tfds"),
    "unlabelled": ("skip", "clean"),
    "difficult": ("auto", "score", "ignore"),
    "similar_classes": ("refuse", "allow"),
}
