"""`Fit.report`: one HTML file, for a reader without Python."""
