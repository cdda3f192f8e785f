"""This package reads Iceberg's format versions 1 to 3. Their metadata is data: it chooses no code and no address."""
