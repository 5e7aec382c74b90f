"""Model files and the Detector."""
