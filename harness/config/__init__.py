"""The options of a run, declared once, and the suite files that set them."""
