"""Backbone, neck and head. Their layer names are part of the stored formats."""
