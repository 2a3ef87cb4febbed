"""`fuzz`: generates small models, and writes a case for each fault that they show in an engine."""
