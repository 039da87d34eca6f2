"""One-call compositions of the layers beneath."""
