"""The papers' tables, each a file for `stripjax study`."""
