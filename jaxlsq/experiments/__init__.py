"""Files, configs and runs."""
