"""One module a format, all drawn from the same report."""
