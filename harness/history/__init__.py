"""Past runs, and what has changed since."""
