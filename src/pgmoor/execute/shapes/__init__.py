"""What guards are made of: the trees of statements' shapes, and the bounds on those that are kept."""
