"""One job, and the isolated workers that run jobs."""
