"""A reader for each format of labels.

Each has `find`, which picks its files from a `Listing`, and `reader`, which returns a function from
one of those files to its `Annotation`s.
"""
