"""Tables that are only files, with no metadata beside them."""
