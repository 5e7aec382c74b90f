"""Annotations, images, splits, augmentation and the two input pipelines."""
