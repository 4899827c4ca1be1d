"""What callers pass, checked and assembled into a job."""
