"""`select`: ranking models by held-out error or an information criterion."""
