"""`python -m jaxlsq`."""

from jaxlsq.cli import main

main()
