"""The engines, behind one protocol. Only worker processes import them."""
