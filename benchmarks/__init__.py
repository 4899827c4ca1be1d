"""Each job timed beside its peers in one run, with the answers checked."""
